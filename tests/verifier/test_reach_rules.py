"""Each rule of docs/format/reach.md, broken by a correctly signed certificate."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_verify.claim import Claim
from reinproof_verify.reach import cells, evidence, replay, trees
from testkit.equations import WALK, classic
from testkit.models import write_mlp
from tests.verifier.deadbeat import HOPS, attack, certified, no_attack, proof, text, write_policies
from tests.verifier.forge import with_claim, with_columns, with_entry

UNSAFE, UNLISTED = "may be unsafe", "reaches a cell that is not listed"
FOR_EVER = text(horizon="unbounded")
PLANE = """(declare-state x Real []) (declare-state y Real []) (declare-action u Real [] -10 10)
(starts (and (<= (abs x) 0.1) (<= (abs y) 0.1))) (next x (+ x u)) (next y (- 0 x u)) (observe x y)"""


@pytest.fixture(scope="session", autouse=True)
def policies(desk):
    write_policies(desk.folder)
    write_mlp(desk.folder / "plane.onnx", [([[-1.0, 0.0]], [0.0])])


@pytest.fixture(scope="session")
def finite(desk):
    return certified(desk, text(), proof(0.25, "sse"))


@pytest.fixture(scope="session")
def lasting(desk):
    return certified(desk, FOR_EVER, proof(0.25, *["sc"] * 4, cells=[-1, 0, 1]))


@pytest.fixture(scope="session")
def broken(desk):
    columns = proof(1.5, pieces=[0]) | attack(1.5, [1.5])
    return desk.issue(text(1.5), Claim("violated", "reach", attack_radius=1.5), columns)


def on_plane(desk, listed, basis=((0.25, 0), (0, 0.25))):
    columns = proof(0.25, *["sc"] * (1 + len(listed)), cells=listed, basis=basis)
    return certified(desk, text(horizon="unbounded", plant=PLANE, model="plane.onnx"), columns)


def test_honest_certificates_are_valid(desk, finite, lasting, broken):
    for certificate in finite, lasting, broken:
        desk.accepts(certificate)


def test_the_radius_is_proved_up_to_the_closed_form_and_not_beyond(desk):
    desk.accepts(certified(desk, text(0.9999), proof(0.9999, "sse")))
    desk.rejects(certified(desk, text(1.0000001), proof(1.0000001, "sse")), f"node 1 of tree 0.*{UNSAFE}")


# The claim


@pytest.mark.parametrize(
    "figure",
    [{"radius": 0.5}, {"attack_radius": 2.0}, {"verdict": "unknown"}, {"bound": 1.0}, {"confidence": 0.9}],
)
def test_each_figure_follows_from_the_evidence(desk, finite, figure):
    desk.rejects(with_claim(finite, **figure), f"the claim's {next(iter(figure))}")


def test_a_smaller_radius_is_not_passed_off_as_the_specs(desk):
    smaller = certified(desk, text(1.5), proof(0.25, "sse"))
    desk.rejects(smaller, "the claim's verdict")
    desk.rejects(with_claim(smaller, radius=1.5), "the claim's radius")
    desk.accepts(with_claim(smaller, verdict="unknown"))


def test_an_uncovered_start_leaves_only_a_share(desk):
    most = certified(desk, text(), proof(0.25, "sse", "sse", pieces=[2, 1, 2, 0, 1]))
    desk.rejects(most, "the claim's radius")
    share = with_claim(most, verdict="unknown", radius=None, bound=0.75)
    assert "That is proved for 75% of the starts" in desk.verify(share).summary
    desk.rejects(with_claim(share, bound=0.76), "the claim's bound")
    desk.rejects(with_columns(share, {"reach.radius": 0.125}), "must have the spec's radius")


def test_a_proof_and_an_attack_bracket_the_radius(desk, finite):
    both = with_columns(with_claim(finite, attack_radius=1.5), attack(1.5, [1.5]))
    assert "an attack of 1.5 reaches an unsafe state" in desk.verify(both).summary
    clash = with_columns(with_claim(both, attack_radius=0.25), {"attack.radius": [0.25]})
    desk.rejects(clash, "claimed safe at radius 0.25, and one is broken at 0.25")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"extra": np.zeros(1)}, "no use of the columns"),
        ({"reach.radius": -1}, "radius is negative"),
        ({"start.piece": [3, 1, 1]}, "no coordinate of the state"),
        ({"start.piece": []}, "not listed"),
        ({"start.piece": [2, 1]}, "not listed"),
        ({"start.piece": [1, 1]}, "piece of the start set is the child of no earlier"),
        ({"start.piece": [2, 2, *[0, 2] * 51, 0]}, "deeper than 52"),
        ({"tree.nodes": [0]}, "must have from 1"),
        ({"tree.nodes": [5_000_001]}, "must have from 1"),
        ({"node.kind": [2, 2, 7]}, "not a kind"),
    ],
)
def test_malformed_columns(desk, finite, columns, cause):
    desk.rejects(with_columns(finite, columns), cause)


@pytest.mark.parametrize("ends", [("1", "1.0000000000000002"), ("1.0000000000000002", "1.0000000000000004")])
def test_a_split_leaves_something_on_each_side(desk, ends):
    plant = WALK.replace("(<= (abs x) 0.1)", "(and (>= x {}) (<= x {}))".format(*ends))
    desk.rejects(certified(desk, text(plant=plant), proof(0.25, "e", pieces=[2, 1, 0])), "too thin")


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [(evidence, "MAX_PIECE_NUMBERS", "too many pieces"), (trees, "MAX_REACH_NODES", "proof has more than"),
     (trees, "MAX_SYMBOLS", "symbols"), (replay, "MAX_WAITING_NUMBERS", "so wide")],
)  # fmt: skip
def test_limits(desk, finite, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 0)
    desk.rejects(finite, cause)


def test_too_many_actions_are_refused(desk):
    write_mlp(desk.folder / "many.onnx", [(np.ones((257, 1)), np.arange(257.0))])
    spec = text(0, 1, HOPS.replace("0 1)", "0 256)"), model="many.onnx")
    columns = proof(0, "se", actions=[[1] + [0] * 256])
    desk.rejects(certified(desk, spec, columns), "at most 256 discrete actions", "subject")


# Trees


@pytest.mark.parametrize(
    ("tree", "nodes", "cause"),
    [
        ("ss", {}, "has 2 nodes, and they have 2 children"),
        ("ees", {}, "has 3 nodes, and they have 1 children"),
        ("ser", {}, "node 2 of tree 0 is the child of no earlier node"),
        ("se", {}, "node 1 of tree 0, at step 1: the tree is cut short"),
        ("sl", {}, "leaves runs that no cell judges"),
        ("sc", {}, UNLISTED),
        ("r" * 1024 + "sse", {}, "node 1024 of tree 0 has more than 1,024 symbols"),
        ("?ssssee", {"condition": [0]}, "not one of the step's 0 conditions"),
        ("smse", {"merges": np.zeros((1, 0, 2))}, "must have a pair"),
        ("smse", {"merges": [[[3, 0]]]}, "a symbol that its set does not have"),
        ("smse", {"merges": [[[0, 3]]]}, "a symbol that its set does not have"),
        ("smse", {"merges": [[[1, 1]]]}, "also uses elsewhere"),
        ("smse", {"merges": [[[1, 0], [1, 2]]]}, "also uses elsewhere"),
        ("smse", {"merges": [[[0, 1], [1, 2]]]}, "also uses elsewhere"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_malformed_trees(desk, tree, nodes, cause):
    desk.rejects(certified(desk, text(), proof(0.25, tree, **nodes)), cause)


def test_a_merge_keeps_the_symbol_that_it_drops(desk):
    merges = [[[1, 0], [2, 0]]]
    desk.accepts(certified(desk, text(0.99, 1), proof(0.99, "srme", merges=merges)))
    desk.rejects(certified(desk, text(1.01, 1), proof(1.01, "srme", merges=merges)), UNSAFE)


def test_a_deep_tree_needs_no_recursion(desk):
    columns = proof(0.25, "rm" * 1000 + "sse", merges=[[[1, 0]]] * 1000)
    desk.accepts(certified(desk, text(), columns))


def test_a_dropped_action_is_found(desk):
    def hops(radius, tree, actions):
        return certified(desk, text(radius, 1, HOPS), proof(radius, tree, actions=actions))

    desk.accepts(hops(0.12, "se", [[1, 0]]))
    desk.accepts(hops(0.125, "see", [[1, 1]]))
    desk.rejects(hops(0.125, "se", [[1, 0]]), "drops an action")
    desk.rejects(hops(0.12, "se", [[0, 1]]), "drops an action")
    desk.rejects(hops(0.12, "s", [[0, 0]]), "follows no action")


@pytest.mark.parametrize(("edge", "is_valid"), [(0.5001, True), (0.4999, False)])
def test_a_set_shrinks_to_its_guard_and_no_further(desk, edge, is_valid):
    """The wrong action is taken up to x = 0.25, and moves right by 0.25."""
    spec = text(0.25, 1, HOPS, f"(declare-unsafe (> x {edge}))")
    assert desk.verify(certified(desk, spec, proof(0.25, "see", actions=[[1, 1]]))).valid is is_valid


def test_both_cases_are_followed(desk):
    def jump(left, right, tree):
        plant = WALK.replace("(+ x u)", f"(ite (< x 0) {left} {right})")
        spec = text(0, 1, plant, "(declare-unsafe (< (abs (- x 2)) 0.5))")
        return certified(desk, spec, proof(0, tree, condition=[0] * tree.count("?")))

    desk.accepts(jump(1, 3, "?ssee"))
    desk.rejects(jump(1, 3, "se"), UNSAFE)
    desk.rejects(jump(2, 3, "?ssee"), f"node 4 .*{UNSAFE}")
    desk.rejects(jump(1, 2, "?ssee"), f"node 3 .*{UNSAFE}")


@pytest.mark.parametrize(
    ("change", "tree", "cause"),
    [("(/ 1 x)", "se", "not finite"), ("(sqrt x)", "sse", "not finite"), ("(/ 1 x)", "sc", "not finite")],
)
def test_an_undefined_state_proves_nothing(desk, change, tree, cause):
    spec = text(0, 1, WALK.replace("(+ x u)", change), "(declare-unsafe (> step 5))")
    desk.rejects(certified(desk, spec, proof(0, tree)), cause)


def test_an_undefined_state_is_found_at_the_step_that_starts_from_it(desk):
    spec = text(0, 2, WALK.replace("(+ x u)", "(sqrt x)"), "(declare-unsafe (> step 5))")
    desk.rejects(certified(desk, spec, proof(0, "sse")), "node 1 of tree 0, at step 1: its set is not finite")


def test_an_undefined_goal_proves_nothing(desk):
    spec = text(0, 1, requirement="(declare-goal (ite (> step 0) (< x 1) (> (sqrt x) 5)))")
    desk.rejects(certified(desk, spec, proof(0, "se")), "at step 0: .*(unsafe|undefined)")
    plant = f"{WALK} (terminates (> (/ 1 x) 1e30))"
    spec = text(0, 1, plant).replace("(all-starts)", "(all-starts) (allow-termination)")
    desk.rejects(certified(desk, spec, proof(0, "se")), "whether the run has ended is undefined")


def test_a_network_that_may_overflow_proves_nothing(desk):
    """The plant ignores the action, so every set is finite."""
    spec = text(1e38, 1, WALK.replace("(+ x u)", "x"))
    desk.rejects(certified(desk, spec, proof(1e38, "se")), "may overflow")


def test_a_goal_must_be_reached_in_time(desk):
    goal = "(declare-goal (and (> step 0) (< (abs x) 0.5)))"
    desk.accepts(certified(desk, text(0.4, 1, requirement=goal), proof(0.4, "se")))
    desk.rejects(certified(desk, text(0.6, 1, requirement=goal), proof(0.6, "se")), UNSAFE)
    waits = proof(0.6, *["sc"] * 6, cells=range(-2, 3))
    desk.rejects(certified(desk, text(0.6, 1000, requirement=goal), waits), UNSAFE)


@pytest.mark.parametrize("depth", [0, 1, 19, 20, 21, 40])
def test_a_fault_in_a_millionth_of_the_starts_is_not_proved(desk, depth):
    """The pieces close in on the fault, and each of the others is true."""
    plant = WALK.replace("(+ x u)", "(ite (< (abs (- x 0.0333)) 0.0000001) 5 0)")
    pieces, low, high = [2 if depth else 1], -0.1, 0.1
    for level in range(depth):
        middle, code = (low + high) / 2, 2 if level < depth - 1 else 1
        pieces += [code, 1] if middle > 0.0333 else [1, code]
        low, high = (low, middle) if middle > 0.0333 else (middle, high)
    forged = proof(0, *["se"] * (depth + 1), pieces=pieces)
    desk.rejects(certified(desk, text(0, 1, plant), forged), UNSAFE)


# Cells


@pytest.mark.parametrize("listed", [[0, 1], [-1, 1], [-1, 0], [-1, 1, 2]])
def test_a_dropped_cell_is_found(desk, listed):
    columns = proof(0.25, *["sc"] * (1 + len(listed)), cells=listed)
    desk.rejects(certified(desk, FOR_EVER, columns), UNLISTED)


def test_each_cell_of_a_block_is_needed(desk):
    block = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    desk.accepts(on_plane(desk, block))
    for cell in block:
        desk.rejects(on_plane(desk, [each for each in block if each != cell]), UNLISTED)


def test_a_repeated_cell_does_not_stand_for_a_missing_one(desk, lasting):
    desk.rejects(with_entry(lasting, "cell.index", 1, 32767), "listed twice")


def test_a_cycle_of_no_steps_proves_nothing(desk):
    for tree in "c", "rc":
        columns = proof(1.5, "c", tree, tree, tree, cells=[-1, 0, 1])
        desk.rejects(certified(desk, text(1.5, "unbounded"), columns), "covered before any step")


def test_cells_are_judged(desk):
    columns = proof(0.9, *["sc"] * 10, cells=range(-4, 5))
    desk.rejects(certified(desk, text(0.9, "unbounded"), columns), f"node 0 of tree 1.*{UNSAFE}")


def test_a_lasting_cell_is_judged_at_every_later_step(desk, lasting):
    spec = text(horizon="unbounded", requirement="(declare-unsafe (and (== step 1000000) (> x 0.2)))")
    desk.rejects(certified(desk, spec, lasting.evidence), UNSAFE)


def test_a_cell_holds_only_from_its_step_or_at_it(desk, lasting):
    desk.accepts(with_columns(lasting, {"cell.step": [1, 1, 1]}))
    desk.rejects(with_columns(lasting, {"cell.step": [2, 2, 2]}), UNLISTED)
    desk.rejects(with_columns(lasting, {"cell.step": [0, 0, 1]}), "the same step")
    desk.rejects(with_columns(lasting, {"cell.step": [1, 1, 1], "grid.lasting": False}), UNLISTED)
    timed = proof(0.25, "sc", "se", "se", "se", cells=[-1, 0, 1], steps=[1, 1, 1], lasting=False)
    desk.accepts(certified(desk, text(), timed))
    desk.rejects(certified(desk, text(), timed | {"cell.step": np.uint8([1, 0, 1])}), "cut short")


def test_an_overlap_leaves_no_step_unjudged(desk):
    def overlapping(start, cell, overlap=1, radius=0.9, horizon="unbounded"):
        """The outer cells reach past 1, so only what remains of them after a step is safe."""
        columns = proof(radius, start, *[cell] * 3, cells=[-1, 0, 1], basis=[[1]], overlap=overlap)
        return certified(desk, text(radius, horizon), columns)

    desk.accepts(overlapping("scsl", "scsl"))
    desk.rejects(overlapping("scsl", "scsl", radius=1.1), UNSAFE)
    desk.rejects(overlapping("scl", "scsl"), "leaves runs")
    desk.rejects(overlapping("scsl", "sscl"), "leaves runs")
    desk.rejects(overlapping("scssl", "scsl", 2), "leaves runs")
    desk.rejects(overlapping("scsl", "e"), "ends within the overlap")


@pytest.mark.parametrize("basis", [[[0, 0], [0, 0]], [[1, 1], [1, 1 + 1e-9]], [[1e-320, 0], [0, 1]]])
def test_a_basis_has_an_accurate_inverse(desk, basis):
    desk.rejects(on_plane(desk, [(0, 0)], basis), "no accurate inverse")


def test_huge_blocks_are_refused_at_once(desk, monkeypatch):
    corners, fine = [(-32768, -32768), (32767, 32767)], np.eye(2) * 1e-5
    desk.rejects(on_plane(desk, corners, fine), UNLISTED)
    desk.rejects(on_plane(desk, corners, np.eye(2) * 1e-300), UNLISTED)
    monkeypatch.setattr(cells, "MAX_BLOCK_ROWS", 1000)
    desk.rejects(on_plane(desk, corners, fine), "rows of cells")


# Beside a simulator


def on_cartpole(desk, tree, **options):
    write_mlp(desk.folder / "lean.onnx", [([[0, 0, -1.0, -1], [0, 0, 1, 1]], [0.0, 0.0])])
    requirement = "(declare-unsafe (> (abs S[2]) 0.2))"
    spec = text(0, 1, classic("CartPole-v1"), requirement, model="lean.onnx", action="argmax")
    return certified(desk, spec, proof(0, tree, basis=np.eye(4), actions=[[1, 1]], **options))


def test_cells_can_be_numbered(desk):
    apart = on_cartpole(desk, "see", cells=[[-32768] * 4, [32767] * 4])
    desk.rejects(apart, "too far apart")


def test_the_equations_are_tested_on_the_proofs_own_sets(desk):
    """They leave out the right wall, which no reset and no short run meets."""

    def car(starts, limit):
        plant = f"""(declare-environment "MountainCar-v0" (declare-state S Real [2] "state"))
        (declare-dynamics (declare-state S Real [2]) (declare-action u Int [] 0 2)
        (starts (and (>= S[0] -0.6) (<= S[0] -0.4) (== S[1] 0)))
        (define v (clip (+ S[1] (+ (* (- u 1) 0.001) (* (cos (* 3 S[0])) -0.0025))) -0.07 0.07))
        (next S[0] (clip (+ S[0] v) -1.2 {limit})) (next S[1] v)
        (after-step S[1] (ite (and (<= S[0] -1.2) (< S[1] 0)) 0 S[1]))
        (observe S) (terminates (and (>= S[0] 0.5) (>= S[1] 0))))"""
        spec = text(0, 1, plant, "(declare-unsafe (> S[0] 9))", model="car.onnx")
        spec = spec.replace("(all-starts)", f"(all-starts {starts})")
        return certified(desk, spec, proof(0, "seee", basis=np.eye(2), actions=[[1, 1, 1]]))

    write_mlp(desk.folder / "car.onnx", [(np.ones((3, 2)), [0.0, 0.1, 0.2])])
    at_the_wall = "(and (>= S[0] 0.58) (<= S[0] 0.6) (== S[1] 0.05))"
    desk.accepts(car(at_the_wall, 0.6))
    desk.rejects(car(at_the_wall, 9), "the equations disagree with MountainCar-v0", "replay")


def test_the_models_meanings_are_compared_on_the_attacked_frames(desk, finite, monkeypatch):
    def two_meanings(_, inputs, lower, upper):
        if lower[0] < -0.34 and upper[0] > 0.34:
            raise InputError("it has two meanings")

    monkeypatch.setattr(Controller, "require_one_meaning", two_meanings)
    desk.rejects(finite, "two meanings", "subject")


# The counterexample


@pytest.mark.parametrize(
    ("columns", "cause", "question"),
    [
        ({"attack.radius": [1.5, 1.5]}, "more than one", "evidence"),
        ({"attack.radius": [-1]}, "radius is negative", "evidence"),
        ({"attack.failure": [3]}, "not a failure", "evidence"),
        (attack(1.5, [0, 0, 1.5]), "longer than the horizon", "evidence"),
        (no_attack() | {"attack.frame": np.zeros((1, 1))}, "expected shape", "evidence"),
        ({"attack.action": [[-1.25]]}, r"takes \[-1.5\], not \[-1.25\]", "replay"),
        ({"attack.failure": [2]}, "claims that the goal is missed, but the state is unsafe", "replay"),
        (attack(1.5, [0.5]), "but the run goes on", "replay"),
        (attack(1.5, [1.5, 0]), "step 1 .* already over", "replay"),
        (attack(1.5, [1.5], start=-1e-30), "needs the radius 1.5000000000000002", "replay"),
        (attack(1.5, [1.25], start=0.125), "outside the spec's box", "replay"),
        (attack(1.5, [1.25]) | {"attack.frame": [[1.25 + 1e-12]]}, "no attacker may show", "replay"),
    ],
)
def test_false_counterexamples(desk, broken, columns, cause, question):
    desk.rejects(with_columns(broken, columns), cause, question)


def test_the_sentences_carry_their_conditions(desk, lasting, broken):
    meaning = "Unsafe means |x| > 1. The plant is the spec's own equations, which no simulator has tested."
    assert desk.verify(lasting).summary.startswith(
        "Safe for ever from every start (x in [-0.1, 0.1]) against linf attacks up to 0.25 per step "
        f"(required: 0.25). {meaning}"
    )
    assert desk.verify(broken).summary.startswith(
        f"Unsafe at step 1 from (x = 0), under linf attacks up to 1.5 per step (required: 1.5). {meaning}"
    )


@pytest.mark.parametrize(("gust", "is_valid"), [(0.74, True), (0.76, False)])
def test_a_disturbance_adds_to_the_attack(desk, gust, is_valid):
    plant = f"(declare-disturbance w Real [] 0 {gust}) " + WALK.replace("(+ x u)", "(+ x u w)")
    columns = proof(0.25, "sse") | {"attack.disturbance": np.zeros((0, 1))}
    result = desk.verify(certified(desk, text(plant=plant), columns))
    assert result.valid is is_valid
    assert ("disturbances may take any values in [0, 0.74]" in result.summary) is is_valid


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=100)
@given(data=st.data())
def test_no_damage_proves_a_false_claim_or_crashes(desk, data):
    columns = proof(1.1, *["srmcsl"] * 4, cells=[-1, 0, 1], basis=[[1]], overlap=1, merges=[[[2, 1]]] * 4)
    false = certified(desk, text(1.1, "unbounded"), columns)
    for name in data.draw(st.lists(st.sampled_from([name for name, it in columns.items() if it.size]))):
        column, finite = false.evidence[name], {"allow_nan": False, "allow_infinity": False}
        values = data.draw(arrays(column.dtype, (), elements=finite))
        false = with_entry(false, name, tuple(data.draw(st.integers(0, n - 1)) for n in column.shape), values)
    assert desk.verify(false).valid is False
