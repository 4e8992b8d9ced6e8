"""Each rule of docs/format/safety.md, accepted and rejected."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

from reinproof.search.claims import claim_for
from reinproof_spec.errors import InputError, RunError
from reinproof_verify.claim import Claim
from reinproof_verify.safety import evidence as reader
from reinproof_verify.safety import replay
from reinproof_verify.safety.evidence import Counterexample, StartEvidence, read_starts
from reinproof_verify.writing import encode_evidence
from testkit.models import write_mlp
from testkit.recurrent import MEMORY, write_accumulator
from tests.spec.simulators.toy import Line
from tests.verifier.forge import with_claim, with_columns, with_entry
from tests.verifier.walk import EDGES, HOMING, attack_columns, no_attack, no_tree, tree_columns, walk


class NarrowLine(Line):
    """Its limits lie between two float32 values, and round outwards."""

    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Box(-0.6, 0.6, (1,), np.float64)

    def observe(self):
        return np.array([self.position])


gymnasium.register("toy/NarrowLine-v0", NarrowLine)


@pytest.fixture
def issue(desk, safe):
    """A certificate of radius 1 with no counterexample, for another spec or tree."""

    def issue(text, columns=None, radius=1.0):
        evidence = (columns or tree_columns(radius=radius)) | no_attack()
        return desk.issue(text, Claim("certified", "tasc", radius), evidence)

    return issue


def broken(desk, text, radius=2.0, **attack):
    return desk.issue(
        text, Claim("violated", "tasc", None, radius), no_tree() | attack_columns(radius, **attack)
    )


def test_a_true_tree_and_counterexample_are_accepted(desk, safe):
    desk.accepts(safe)
    desk.accepts(safe, sample=1, fresh=True)


def test_the_verdict_follows_the_requirement(desk, safe):
    for radius, verdict in (1, "certified"), (1.2, "unknown"), (2, "violated"):
        for claimed in "certified", "unknown", "violated":
            text = walk(f"(seeds 0) (radius {radius})")
            certificate = desk.issue(text, Claim(claimed, "tasc", 1.0, 2.0), safe.evidence)
            if claimed == verdict:
                desk.accepts(certificate)
            else:
                desk.rejects(certificate, f"verdict is {claimed}, but .* {verdict}")


@pytest.mark.parametrize("figure", ["radius", "attack_radius", "bound", "confidence"])
def test_a_raised_claim_is_rejected(desk, safe, figure):
    desk.rejects(with_claim(safe, **{figure: 1.25}), f"the claim's {figure} is 1.25")


def test_a_raised_radius_needs_its_bounds(desk, issue):
    desk.accepts(issue(walk(), radius=1.499))
    desk.rejects(issue(walk(), radius=1.5), r"after actions \[0\]: action 0 is not excluded at radius 1.5")
    raised = with_entry(issue(walk(), radius=1.75), "reason.radius", 0, 1.0)
    desk.rejects(raised, "proved at radius 1.0, but its tree claims 1.75")


def test_every_seed_needs_a_tree(desk, safe):
    two = {
        "tree.radius": np.array([1.0, -1]),
        "tree.nodes": np.uint8([7, 0]),
        "limit.length": np.uint8([0, 0]),
    }
    evidence = tree_columns() | no_attack(2) | two
    certificate = desk.issue(walk("(seeds 0 1) (radius 1)"), Claim("unknown", "tasc"), evidence)
    desk.accepts(certificate)
    desk.rejects(with_claim(certificate, radius=1.0), "radius is 1.0, but .* None")
    desk.rejects(with_claim(certificate, verdict="certified"), "verdict is certified")
    desk.rejects(
        with_entry(certificate, "tree.radius", 1, 1), "seed 1: a tree of 0 nodes cannot have radius 1"
    )


def test_a_dropped_branch_is_rejected(desk, issue):
    dropped = tree_columns([*EDGES[:-3], 2, 0, 0])
    desk.rejects(issue(walk(), dropped), r"after actions \[1, 2\]: action 1 is not excluded")


def test_a_tree_cut_short_is_rejected(desk, issue):
    desk.rejects(issue(walk(), tree_columns([2, 2, 2], ())), "cut short, at depth 1 of 3", "replay")
    desk.rejects(issue(walk(horizon=4)), "cut short, at depth 3 of 4", "replay")


def test_a_path_ends_where_it_terminates(desk, issue):
    cliff = {"options": '(option "edge" 0.5)', "horizon": 2}
    ended = issue(walk(**cliff), tree_columns([2, 1, 2, 2, 2, 2], ()))
    desk.rejects(ended, r"after actions \[0\]: the episode ends early", "replay")
    cliff["query"] = "(seeds 0) (radius 1) (allow-termination)"
    desk.accepts(issue(walk(**cliff), tree_columns([2, 1, 2, 2, 2, 2], ())))
    desk.rejects(issue(walk(**cliff), tree_columns([1, 2, 2, 2, 2, 2], ())), "the run is over", "replay")


def test_an_unsafe_node_is_rejected(desk, issue):
    kept = tree_columns([*EDGES[:-1], 2])
    desk.rejects(issue(walk(), kept), r"after actions \[1, 2, 2\]: the state is unsafe", "replay")
    desk.rejects(issue(walk(unsafe="(== x 0)")), "at the start: the state is unsafe", "replay")


@pytest.mark.parametrize(
    ("merges", "cause", "question"),
    [
        ((5, 5, 5, 6), "a false merge with the node after .*states are not the same", "replay"),
        ((1, 5, 5, 6), "a false merge: depth 2 joins depth 1", "evidence"),
        ((6, 5, 5, 6), "merges into node 6, which is not yet numbered", "evidence"),
        ((0, 5, 5, 6), "a false merge: depth 2 joins depth 0", "evidence"),
    ],
)
def test_a_false_merge_is_rejected(desk, issue, merges, cause, question):
    desk.rejects(issue(walk(), tree_columns(merges=merges)), cause, question)


def test_a_simulator_without_fingerprints_merges_nothing(desk, issue):
    desk.rejects(issue(walk(simulator="OpaqueLine")), "states are not the same", "replay")


def test_a_merge_needs_the_same_history(desk, issue):
    write_mlp(desk.folder / "recent.onnx", [([[0, 1], [0, 0], [0, -1]], HOMING[1])])
    policy = '(history 2 (pad first)) (network q "recent.onnx")'
    desk.rejects(issue(walk(policy=policy)), "the policy's inputs differ", "replay")


def test_a_recurrent_merge_needs_the_same_frames_from_the_start(desk, issue):
    write_accumulator(desk.folder / "sum.onnx", HOMING[0], [1e-3, 0, 0], HOMING[1], [1])
    policy = f'(network q "sum.onnx" {MEMORY})'
    desk.rejects(issue(walk(policy=policy)), "the policy's inputs differ", "replay")


@pytest.fixture(scope="session")
def echo(desk):
    """The walk's policy, acting on the sum of the earlier frames alone. Any move is unsafe."""
    write_accumulator(desk.folder / "echo.onnx", np.zeros((3, 1)), [1, 0, -1], HOMING[1], [1])
    return walk("(seeds 0) (search-up-to 1)", policy=f'(network q "echo.onnx" {MEMORY})', unsafe="(!= x 0)")


def test_every_earlier_frame_has_a_ball_in_a_recurrent_tree(desk, issue, echo):
    edges, below, above = [0, 1, 0, 0, 1, 0, 0, 2, 0], 0.249, 0.251
    desk.accepts(issue(echo, tree_columns(edges, (), below), below))
    desk.rejects(issue(echo, tree_columns(edges, (), above), above), r"1, 1\]: action 0 is not excluded")


def test_a_recurrent_counterexample_feeds_the_state_back(desk, echo):
    def attack(*offsets):
        evidence = no_tree() | attack_columns(0.5, (1, 1, 0), (0.375,) * 3, offsets)
        return desk.issue(
            echo.replace("search-up-to", "radius"), Claim("violated", "tasc", None, 0.5), evidence
        )

    desk.accepts(attack(1, 1, 0))
    desk.rejects(attack(0, 1, 1), "step 2 of the counterexample: the policy takes action 1", "replay")


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_each_frame_has_its_own_ball_and_actions_are_fixed(desk, issue, norm):
    slot = np.array([[1, 9, 9, 9], [0, 0, 0, 0], [-1, 9, 9, 9]])
    write_mlp(desk.folder / "both.onnx", [(np.hstack([slot, slot]), HOMING[1])])
    policy = '(history 2 (pad first) with-actions) (network q "both.onnx")'
    text = walk("(seeds 0) (search-up-to 1)", horizon=1, norm=f"{norm} per-step", policy=policy)
    below, above = 0.249, 0.251
    desk.accepts(issue(text, tree_columns([0, 2, 0], (), below), below))
    desk.rejects(issue(text, tree_columns([0, 2, 0], (), above), above), "is not excluded")


@pytest.fixture(scope="session")
def picture(desk):
    """Action 0 scores the sum of four black pixels, less 8, and action 2 their negated sum, less 2."""
    corner = np.arange(256) < 4
    layer = ([corner, 0 * corner, -1 * corner], [-8, 0, -2])
    write_mlp(desk.folder / "picture.onnx", [layer], dtype=np.uint8)
    policy = '(network q "picture.onnx")'

    def text(norm, query="(seeds 0) (search-up-to 9)"):
        return walk(query, horizon=1, norm=norm, policy=policy, unsafe="(< x 0)", simulator="PictureLine")

    return text


@pytest.mark.parametrize(
    ("norm", "largest"),
    [("linf per-step", 0.5), ("l2 per-step", 1), ("linf per-step clipped", 2), ("l2 per-step clipped", 4)],
)
def test_the_region_is_the_specs(desk, issue, picture, norm, largest):
    below, above = 0.99 * largest, 1.001 * largest
    desk.accepts(issue(picture(norm), tree_columns([0, 2, 0], (), below), below))
    desk.rejects(issue(picture(norm), tree_columns([0, 2, 0], (), above), above), "is not excluded")


@pytest.mark.parametrize(("norm", "size"), [("linf", 3.0), ("l2", 6.0)])
def test_a_counterexample_is_measured_after_rounding(desk, picture, norm, size):
    text = picture(f"{norm} per-step clipped", "(seeds 0) (radius 9)")
    attack = {"actions": (0,), "scales": (2.6,), "offsets": (1, 1, 1, 1, -9, *[0] * 251)}
    desk.accepts(broken(desk, text, size, **attack))
    desk.rejects(
        broken(desk, text, np.nextafter(size, 0), **attack), f"has size {size}, which exceeds", "replay"
    )


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_clipped_counterexample_stays_in_the_space_after_rounding(desk, safe, sign):
    text = walk("(seeds 0) (radius 2)", norm="linf per-step clipped", simulator="NarrowLine")
    attack = {"actions": (1 - sign,), "scales": (1,), "offsets": (sign,)}
    desk.rejects(broken(desk, text, **attack), "leaves the observation space", "replay")


def test_an_unsafe_start_or_policy_is_a_counterexample_of_radius_zero(desk, safe):
    desk.accepts(broken(desk, walk(unsafe="(== x 0)"), 0.0, actions=(), scales=(), offsets=()))
    text = walk(options='(option "start" 1.0)', unsafe="(== x 0)")
    desk.accepts(broken(desk, text, 0.0, actions=(0,), scales=(0,), offsets=()))


@pytest.mark.parametrize(
    ("attack", "cause", "question"),
    [
        ({"radius": 1.75}, "step 1 .* has size 2.0, which exceeds the radius 1.75", "replay"),
        ({"scales": (1, 1)}, "step 1 .* takes action 1, not 2", "replay"),
        ({"actions": (2,), "scales": (1,), "offsets": (-1,)}, "is unsafe, but the run goes on", "replay"),
        ({"scales": (1e308, 2), "offsets": (-9, -1)}, "the frame overflows", "replay"),
        ({"scales": (-1, 2), "offsets": (-1,)}, "negative scale -1", "evidence"),
        ({"actions": (2, 3)}, "takes action 3, of 3", "evidence"),
        ({"actions": (1, 1, 2, 2), "scales": (0, 0, 1, 2)}, "has radius 2.0 and 4 steps", "evidence"),
        ({"radius": -0.5}, "has radius -0.5 and 2 steps", "evidence"),
        ({"radius": -1.0}, "has radius -1.0 and 2 steps", "evidence"),
    ],
)
def test_a_false_counterexample_is_rejected(desk, safe, attack, cause, question):
    desk.rejects(broken(desk, walk("(seeds 0) (radius 2)"), **attack), cause, question)


def test_a_counterexample_cannot_outlive_its_episode(desk, safe):
    text = walk("(seeds 0) (radius 2)", options='(option "edge" 0.5)')
    desk.rejects(broken(desk, text), "step 1 .* already over", "replay")


def test_a_start_cannot_be_both_safe_and_broken(desk, safe):
    desk.rejects(with_entry(safe, "attack.radius", 0, 1), "safe at radius 1.0, and broken at 1.0")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (tree_columns([4, 2, 2], ()), "unknown code 4"),
        (tree_columns([0, 0, 0], ()), "every action at node 0 is excluded"),
        (tree_columns([1, 2, 2], ()), "lead to 2 inner nodes, but 1 are listed"),
        (tree_columns([2, 2, 2, 1, 2, 2], ()), "no earlier node leads to node 1"),
        (tree_columns([1, 2, 2] * 3 + [2, 2, 2], ()), "an inner node has depth 3, and the horizon is 3"),
        (tree_columns(radius=-1.0), "a tree of 7 nodes cannot have radius -1"),
        ({"exclusion.reason": [0, 0, 0, 1]}, "exclusion 3 names no reason: 1"),
        ({"reason.proof": [1]}, "reason 0 names no refutation: 1"),
        ({"tree.merge": [4, 5, 5]}, r"'tree.merge': expected shape \[4\]"),
        ({"limit.length": [1]}, r"'limit.action': expected shape \[1\]"),
        ({"note": np.zeros(1)}, "no use of the columns"),
    ],
)
def test_malformed_evidence_is_rejected(desk, safe, columns, cause):
    desk.rejects(with_columns(safe, columns), cause)


def test_an_oversize_tree_is_rejected(desk, safe, monkeypatch):
    monkeypatch.setattr(reader, "MAX_TREE_NODES", 6)
    desk.rejects(safe, "7 nodes, and the limit is 6")


def test_wide_levels_are_replayed_in_parts(desk, safe, monkeypatch):
    monkeypatch.setattr(replay, "_NODES_AT_ONCE", 2)
    desk.accepts(safe)


def test_a_claim_must_declare_the_simulators_draws(desk, issue):
    text = walk("(seeds 0) (radius 0.25)", horizon=1, options='(option "wind" 0.001)')
    silent = issue(text, tree_columns([0, 2, 0], (), 0.25), 0.25)
    desk.rejects(silent, "draw random numbers, and the claim does not say so", "replay")
    desk.accepts(with_claim(silent, random_steps=True))


def test_a_horizon_past_the_time_limit_is_rejected(desk, issue):
    desk.rejects(issue(walk(horizon=41)), "cuts every episode off", "subject")


def sampled(desk, claim, evidence, count=20, radius=1, seed=0, **spec):
    query = f"(sample-starts {count}) (confidence 0.99) (at-least 0.5) (radius {radius}) (seed {seed})"
    return desk.issue(
        walk(query, **spec), Claim(backend="tasc", radius=radius, confidence=0.99, **claim), evidence
    )


@pytest.fixture(scope="session")
def share(desk, safe):
    bound = stats.binomtest(20, 20, alternative="greater").proportion_ci(0.99).low - 1e-9
    return sampled(desk, {"verdict": "certified", "bound": bound}, tree_columns(starts=20) | no_attack(20))


def test_a_share_of_starts_is_the_clopper_pearson_limit(desk, share):
    desk.accepts(share)
    for bound in share.claim.bound + 2e-9, share.claim.bound - 2e-8, None:
        desk.rejects(with_claim(share, bound=bound), "20 proved starts of 20 give 0.794")
    desk.rejects(with_claim(share, confidence=0.999), "confidence is 0.999")
    desk.rejects(with_claim(share, radius=2.0), "radius is 2.0")
    desk.rejects(with_entry(share, "tree.radius", 3, 0.5), "19 proved starts of 20")


@pytest.mark.parametrize(
    ("count", "verdict", "other"), [(6, "unknown", "violated"), (7, "violated", "unknown")]
)
def test_a_share_is_violated_only_by_its_upper_limit(desk, safe, count, verdict, other):
    claim = {"verdict": verdict, "bound": 0.0, "attack_radius": 2.0}
    certificate = sampled(desk, claim, no_tree(count) | attack_columns(starts=count), count, radius=2)
    desk.accepts(certificate)
    desk.rejects(with_claim(certificate, verdict=other), f"verdict is {other}")


def test_a_sample_of_starts_settles_nothing_unless_it_finds_a_fault(desk, share):
    result = desk.verify(share, sample=3)
    assert (result.valid, result.replay.holds, result.evidence.holds) == (None, None, None)
    assert "3 of 20 starts" in result.message
    desk.rejects(with_columns(share, {"tree.merge": [5, 5, 5, 6] * 20}), "false merge", "replay", sample=1)
    with pytest.raises(InputError, match="at least 1"):
        desk.verify(share, sample=0)


def prover(proved):
    """Proves this share of whatever starts it is given, and leaves the others undecided."""

    def prove(problem):
        query = problem.spec.query
        count = query.starts.count
        safe = round(count * proved)
        columns = tree_columns(starts=safe)
        columns = {name: np.concatenate([columns[name], no_tree(count - safe)[name]]) for name in columns}
        evidence = columns | no_attack(count)
        starts = read_starts(problem.spec, evidence)
        return claim_for(query, starts, "tasc"), encode_evidence(evidence)

    return prove


def test_fresh_starts_confirm_a_true_bound(desk, share):
    desk.accepts(share, fresh=True, prover=prover(1))
    assert (
        "of 64 fresh starts, 64 are proved" in desk.verify(share, fresh=True, prover=prover(1)).replay.detail
    )
    desk.accepts(share, fresh=True, prover=prover(0.8))


def test_undecided_fresh_starts_are_never_a_pass(desk, share):
    result = desk.verify(share, fresh=True, prover=prover(0.5))
    assert (result.valid, result.summary) == (None, "")
    assert "of 256 fresh starts, 128 are proved safe and 0 fail; the test is inconclusive" in result.message


def test_fresh_starts_need_a_prover_whose_evidence_holds(desk, share):
    with pytest.raises(InputError, match="Use `reinproof verify --fresh`"):
        desk.verify(share, fresh=True)

    def boastful(problem):
        claim, columns = prover(1)(problem)
        return claim, columns | encode_evidence(
            {"tree.radius": np.full(problem.spec.query.starts.count, 3.0)}
        )

    with pytest.raises(RunError, match="fresh starts is invalid"):
        desk.verify(share, fresh=True, prover=boastful)


@pytest.mark.parametrize(
    ("verdict", "fresh", "cause"),
    [
        ("certified", StartEvidence(0, counterexample=Counterexample(0, (), [], [])), "at most 0.07"),
        ("violated", StartEvidence(0, radius=2), "at least 0.92.* no violation"),
    ],
)
def test_fresh_starts_can_contradict_either_verdict(desk, share, monkeypatch, verdict, fresh, cause):
    claim = {"verdict": "violated", "bound": 0.0, "attack_radius": 2.0}
    violated = sampled(desk, claim, no_tree(7) | attack_columns(starts=7), 7, radius=2)
    monkeypatch.setattr("reinproof_verify.safety.fresh._decide", lambda _, count, *__: [fresh] * count)
    desk.rejects(share if verdict == "certified" else violated, cause, "replay", fresh=True, prover=prover(1))
