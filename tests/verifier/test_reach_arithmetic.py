"""The verifier's forms and sets, against exact arithmetic, onnxruntime and real simulators."""

import operator

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from reinproof_spec.dynamics.program import Instruction, Program
from reinproof_spec.executors import InProcess
from reinproof_spec.traces import Replayer
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.columns import Columns
from reinproof_verify.reach import replay
from reinproof_verify.reach.evidence import take_proof
from reinproof_verify.reach.forms import OPERATORS, Form, enclose
from reinproof_verify.reach.policy import bound_policy
from reinproof_verify.reach.programs import NO_CASE, Interpreter
from reinproof_verify.reach.sets import Sets
from reinproof_verify.reach.step import Stepper
from testkit.equations import classic, policy_of, spec_of
from testkit.models import write_random_mlp
from tests.verifier.deadbeat import loop_of, proof, write_policies
from tests.verifier.test_bound_arithmetic import SIZE, model  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SEEDS = st.integers(0, 2**32)
UNARY = {
    **{name: getattr(mpmath, name) for name in ("sin", "cos", "tan", "tanh", "sqrt")},
    "exp": lambda x: mpmath.exp(min(x, 1000)),
    "round": operator.pos,
    "neg": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
}
BINARY = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "eq")},
    "div": operator.truediv,
    "min": min,
    "max": max,
}
LOGIC = {"and": min, "or": max, "not": lambda a, _: 1 - a}
EXACT = ("neg", "abs", "min", "max", "lt", "le", "eq")


def operand(generator, symbols):
    """Forms of all scales, with a value of each, in exact arithmetic, at the given symbols."""
    count = symbols.shape[1]
    scale = 10.0 ** generator.choice([-200, -20, -7, -1, 0, 0, 0, 1, 8, 17], count)
    c = scale * generator.normal(size=count) * generator.choice([0, 1, 1, 1e6], count)
    g = scale * generator.normal(size=symbols.shape) * generator.choice([0, 1e-9, 1, 1], count)
    e = scale * generator.choice([0, 0, 0.1], count)
    shares = generator.choice([-1, 0.3, 1], count)
    values = [mpmath.fdot([c[i], e[i], *g[:, i]], [1, shares[i], *symbols[:, i]]) for i in range(count)]
    near, room = np.array(values, float), scale * generator.choice([0.5, np.inf], count)
    lo, hi = np.nextafter(near - room, -np.inf), np.nextafter(near + room, np.inf)
    return enclose(c, g, e, lo, hi, np.abs(c) + np.abs(g).sum(axis=0) + e), values


def assert_encloses(form, symbols, value_at):
    c, e, lo, hi = (np.broadcast_to(part, symbols.shape[1]) for part in (form.c, form.e, form.lo, form.hi))
    g, defined = np.broadcast_to(form.g, symbols.shape), np.flatnonzero(~np.isnan(lo + hi))
    for i in defined:
        value = mpmath.mpf(value_at(i))
        assert lo[i] <= value <= hi[i]
        assert abs(value - mpmath.fdot([c[i], *g[:, i]], [1, *symbols[:, i]])) <= e[i]
    assert len(defined) > len(lo) / 20


def test_every_operator_is_tested():
    assert {*UNARY, *BINARY, *LOGIC, "ite"} == set(OPERATORS)


@pytest.mark.parametrize("name", [*UNARY, *BINARY, *LOGIC, "ite"])
@settings(max_examples=4)
@given(seed=SEEDS)
def test_each_operator_encloses_its_exact_value(name, seed):
    generator = np.random.default_rng(seed)
    symbols = np.clip(generator.uniform(-2, 2, (2, 128)), -1, 1)
    rounding, less = 0.0 if name in EXACT else 2.0**-52, Instruction("lt", (0, 1))
    if name in LOGIC:
        instructions = less, Instruction("lt", (1, 2)), Instruction(name, (3, 4)[: 1 + (name != "not")])
        meaning = lambda a, b, c: LOGIC[name](a < b, b < c)  # noqa: E731
    elif name == "ite":
        instructions, meaning = (less, Instruction(name, (3, 1, 2))), lambda a, b, c: b if a < b else c
    else:
        arity = 1 if name in UNARY else 2
        instructions = (Instruction(name, (0, 1)[:arity], 0.0, rounding),)
        meaning = lambda *values: (UNARY | BINARY)[name](*values[:arity])  # noqa: E731
    with mpmath.workprec(200):
        forms, values = zip(*(operand(generator, symbols) for _ in range(3)), strict=True)
        (result,) = Interpreter(Program(3, instructions, (2 + len(instructions),))).run(forms)
        assert_encloses(result, symbols, lambda i: meaning(*(each[i] for each in values)))


@pytest.mark.parametrize(("name", "operands"), [("mul", (0, 0)), ("square", (0,)), ("exp", (1,))])
def test_a_positive_value_that_underflows_may_still_be_positive(name, operands):
    constants = [Instruction("constant", (), value) for value in (1e-200, -1000.0, 0.0)]
    instructions = *constants, Instruction(name, operands, 0.0, 2.0**-52), Instruction("lt", (2, 3))
    (is_positive,) = Interpreter(Program(0, instructions, (4,))).run([])
    assert is_positive.hi == 1


def test_a_case_does_not_hide_an_undefined_condition():
    instructions = Instruction("sqrt", (0,)), Instruction("lt", (1, 0)), Instruction("ite", (2, 0, 0))
    x = Form(*np.array([[0.0], [0], [1], [-1], [1], [1]]))
    assert np.isnan(Interpreter(Program(1, instructions, (3,))).run([x], np.ones((1, 1)))[0].e)


@settings(max_examples=15)
@given(seed=SEEDS, radius=st.sampled_from([0, 1e-3, 0.02]))
def test_the_policys_form_encloses_onnxruntime(model, seed, radius):  # noqa: F811
    generator = np.random.default_rng(seed)
    x, generators = generator.normal(size=SIZE), radius * generator.normal(size=(3, SIZE))
    frames = np.float32(x + np.clip(generator.uniform(-3, 3, (32, 3)), -1, 1) @ generators)
    generators, rows = np.vstack([generators, 1e-6 * np.eye(SIZE)]), np.vstack([np.eye(3), [1, -1, 0]])
    bound = bound_policy(Layers(model.graph()), x[None], generators[None], rows)
    found = np.array([model.run_as_exported(frame).ravel() for frame in frames]) @ rows.T
    assert bound.fits
    assert ((bound.low <= found) & (found <= bound.high)).all()
    assert (np.abs(found - bound.center - (frames - x) @ bound.gradient[0].T) <= bound.error).all()
    assert radius or bound.error.max() < 0.01


def holds(sets, state):
    """By a linear program, in units of the set's radius."""
    c, generators, e, lo, hi = (part[..., 0] for part in sets)
    scale = sets.radius
    columns = np.hstack([generators, np.diag(e)]) / scale
    found = optimize.linprog(
        np.zeros(columns.shape[1]), A_eq=columns, b_eq=(state - c) / scale[:, 0], bounds=(-1, 1)
    )
    return found.success and (lo <= state).all() and (state <= hi).all()


@pytest.mark.parametrize(
    ("env_id", "sizes", "action", "center"),
    [
        ("CartPole-v1", [4, 8, 2], "argmax", [0, 0, 0, 0]),
        ("MountainCar-v0", [2, 40, 3], "argmax", [-1.17, -0.02]),
        ("MountainCarContinuous-v0", [2, 8, 1], "continuous", [-1.17, -0.02]),
        ("Pendulum-v1", [3, 40, 8, 1], "rescaled", [3, 7.5]),
    ],
)
@settings(max_examples=3)
@given(seed=SEEDS, activation=st.sampled_from(["Relu", "Tanh"]), clipped=st.sampled_from(["", "clipped"]))
def test_no_run_of_the_simulator_leaves_the_sets(
    desk, env_id, sizes, action, center, seed, activation, clipped
):
    generator, radius, size = np.random.default_rng(seed), 0.1, len(center)
    ranges = " ".join(f"(>= S[{i}] {x - 0.01}) (<= S[{i}] {x + 0.01})" for i, x in enumerate(center))
    spec = spec_of(
        classic(env_id),
        "(declare-unsafe (> S[0] 99))",
        f"(horizon 5) (all-starts (and {ranges})) (radius {radius})",
        model=write_random_mlp(desk.folder / "random.onnx", sizes, activation, seed=seed),
        action=action,
        attacker=f"linf per-step {clipped}",
    )
    loop, replayer = loop_of(spec), Replayer(spec, policy_of(spec))
    stepper, count = Stepper(loop, radius), loop.dynamics.action_count or 0

    def adversary(step, state, observation):
        moved = observation + 0.9999 * radius * generator.choice([-1, 1], len(observation))
        return loop.limits.clip(observation, moved).astype(np.float32).astype(float), np.zeros(0)

    for _ in range(3):
        start = center + 0.0099 * generator.choice([-1, 1], size)
        run = replayer.play(start, 5, adversary, as_exported=True)
        sets = Sets.of_boxes(np.array(loop.starts.low)[:, None], np.array(loop.starts.high)[:, None])
        for taken, state in zip(run.actions, run.states[1:], strict=True):
            followed, cases = (
                np.arange(count)[None] == taken,
                np.full((len(stepper.move.conditions), 1), NO_CASE),
            )
            assert not (count and stepper.step(sets, ~followed, cases).excluded)
            sets = stepper.step(sets, followed, cases).successors.renewed()
            order = generator.permutation(sets.symbols)[:, None]
            sets = sets.merged(order[:2], generator.choice(order[2:], 2))
            assert holds(sets, state)


def test_batches_and_tasks_do_not_change_the_sets(desk, monkeypatch):
    write_policies(desk.folder)
    plant = """(declare-state x Real []) (declare-action u Real [] -9 9) (starts (<= (abs x) 1))
    (next x (+ (ite (< x 0) x (sin x)) (* 0.5 u))) (observe x)"""
    loop = loop_of(spec_of(plant, model=desk.folder / "deadbeat.onnx"))
    trees, merges = ["rsmse", "?ssrsmee", "smsme", "e"], [[[3, 0]], [[1, 3]], [[2, 0]], [[0, 3]]]
    columns = proof(0.1, *trees, pieces=[2, 2, 2, 1, 1, 1, 1], merges=merges, condition=[0])

    def boxes():
        found = replay.reachable_boxes(loop, take_proof(Columns(columns), loop), InProcess(), 100)
        rows = np.vstack([np.column_stack([each.steps, each.kinds, each.low, each.high]) for each in found])
        return rows[np.lexsort(rows.round(9).T)]

    together = boxes()
    assert len(together) == sum("".join(trees).count(kind) for kind in "se")
    monkeypatch.setattr(replay, "_NUMBERS_IN_A_FORM", 1)
    monkeypatch.setattr(replay, "_NODES_IN_A_TASK", (1, 1))
    assert boxes() == pytest.approx(together, rel=1e-12)
