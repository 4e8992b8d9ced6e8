"""Whoever reads only a result's one line and its exit status must not believe anything false."""

import hashlib
import shutil

import numpy as np
import pytest

import reinproof
import tests.checker.commands.slips  # noqa: F401
from reinproof_verify.output.status import Status
from testkit.models import write_mlp
from testkit.projects import REWARD as CARTPOLE_REWARD
from testkit.projects import Project, resign

LEDGE = '(declare-environment "slips/Ledge-v0" {} (declare-state crashed Bool [] "crashed"))'
SHARE = "(horizon 1) (radius 0.5) (sample-starts {}) (confidence 0.99) (at-least {}) (seed {})"


def safety(
    query="(horizon 5) (seeds 0) (radius 0.1)", options="", unsafe="crashed", model="sign", norm="linf"
):
    """The policy crashes once it sees a number below 0. Seed 0 shows it 0.637."""
    return f"""(spec-version <1.0>) {LEDGE.format(options)}
        (declare-policy (network q "{model}.onnx") (action argmax)) (declare-unsafe {unsafe})
        (declare-perturbation observation {norm} per-step) (certify-safety {query})"""


def camera(query, model="bytes", norm="linf"):
    return safety(f"(horizon 2) (seeds 0) {query}", model=model, norm=norm).replace("Ledge", "Camera")


def reward(query, options="", sigma=0.01, returns="(horizon 1) (return-range 0 1)"):
    return f"""(spec-version <1.0>) {LEDGE.format(options)}
        (declare-policy (gaussian-noise {sigma}) (network q "sign.onnx") (action argmax))
        (declare-perturbation observation l2 per-episode)
        (certify-reward {returns} (confidence 0.99) {query})"""


def equations(starts, policy='(network q "sign.onnx") (action argmax)', more=""):
    return f"""(spec-version <1.0>)
        (declare-dynamics (declare-state x Real []) (declare-state legal Real [2])
          (declare-action u Int [] 0 1)
          (starts (and (<= (abs x) 0.1) (== legal[0] 1) (== legal[1] 1)))
          (next x (* 0.5 x)) (next legal[0] 1) (next legal[1] 1) (observe x) {more})
        (declare-policy {policy}) (declare-unsafe (> x 1)) (declare-perturbation observation linf per-step)
        (certify-safety (horizon 3) {starts} (radius 0.1))"""


@pytest.fixture(scope="module")
def checker(keys):
    with reinproof.Checker(key=keys.private, workers=1) as checker:
        yield checker


@pytest.fixture
def check(checker, tmp_path):
    write_mlp(tmp_path / "sign.onnx", [([[1], [-1]], [0, 0])])
    write_mlp(tmp_path / "tie.onnx", [([[1], [1]], [0, 0])])
    for name, dtype in ("bytes", np.uint8), ("floats", np.float32):
        write_mlp(tmp_path / f"{name}.onnx", [([[1] * 4, [0] * 4], [0, 1])], dtype=dtype)

    def check(text):
        (tmp_path / "a.rlspec").write_text(text)
        return checker.check(tmp_path / "a.rlspec")

    return check


LATE = "(horizon 61) (seeds 0) (radius 0.1)"
MAY_END = "(horizon 5) (seeds 0) (radius 0.1) (allow-termination)"
NEVER = "(horizon 1) (return (never crashed))"
EASY = "(episodes 100) (radius 0.001) (at-least 0.5)"
ONLY_THESE_DRAWS = "only these seeds' random draws are covered"
# The spec, its verdict, how its line begins, and what else it says. A "-" marks what it must not say.
LINES = {
    "plain": (
        safety(),
        "certified",
        "Safe for 5 steps from seed 0",
        [
            "Unsafe means crashed.",
            "slips/Ledge-v0",
            "up to the limit of 100, are not",
            "-random",
            "-any policy",
        ],
    ),
    "whole episode": (safety(options='(option "max_episode_steps" 5)'), "certified", "Safe", ["-Later"]),
    "late draws": (safety(LATE, '(option "draw" "own")'), "certified", "Safe", [ONLY_THESE_DRAWS]),
    "nested draws": (safety(LATE, '(option "draw" "nested")'), "certified", "Safe", [ONLY_THESE_DRAWS]),
    "ends": (
        safety(MAY_END, '(option "last" 2)'),
        "certified",
        "Safe until the episode ends, for at most 5 steps,",
        ["(last = 2)", "Every covered path ends early, by step 2"],
    ),
    "may end": (safety(MAY_END), "certified", "Safe for 5 steps", ["no covered path has one"]),
    "no radius": (safety("(horizon 5) (seeds 0) (radius 0)"), "certified", "Safe", ["with no attack"]),
    "clipped": (safety().replace("per-step", "per-step clipped"), "certified", "Safe", ["stay inside the"]),
    "out of reach": (
        safety("(horizon 1) (seeds 0) (radius 5)", unsafe="(and crashed (!= step 1))"),
        "certified",
        "Safe",
        ["any policy would pass"],
    ),
    "pixels": (camera("(radius 8/255)", "floats"), "certified", "Safe", ["a pixel runs from 0 to 255"]),
    "violated": (
        safety("(horizon 5) (seeds 0) (radius 0.9)"),
        "violated",
        "Unsafe at step 1 from seed 0, under linf attacks up to 0.",
        ["(required: 0.9)"],
    ),
    "tie": (safety(model="tie"), "unknown", "Unknown whether", ["rounding", "-more time"]),
    "share falls short": (
        safety(SHARE.format(64, 0.9, 0)),
        "violated",
        "Too many starts fail",
        ["from seed"],
    ),
    "share too close": (safety(SHARE.format(16, 0.5, 0)), "unknown", "Unknown", ["too small", "-more time"]),
    "any share": (safety(SHARE.format(4, 0, 0)), "certified", "With 99%", ["Any policy meets", "not picked"]),
    "floor": (
        reward("(episodes 100) (radius 0.001) (at-least 0.5)"),
        "certified",
        "With 99%",
        ["assumed floor: that no episode, even under attack, returns below 0.", "noise of sigma 0.01"],
    ),
    "event": (
        reward("(episodes 100) (radius 0.001) (at-least 0.5)", returns=NEVER),
        "certified",
        "With 99%",
        ["that crashed is never true within 1 step is", "without it counts as a success", "-floor", "-trial"],
    ),
    "event cut short": (
        reward(EASY, '(option "last" 2)', returns="(horizon 9) (return (never (and crashed (> step 4))))"),
        "certified",
        "With 99%",
        ["Only steps 5 to 9 are tested for it.", "32 of 32 trial episodes ended by step 2."],
    ),
    "never terminated": (
        reward(EASY, returns="(horizon 2) (return (never terminated))"),
        "certified",
        "With 99% confidence, the probability that the episode does not terminate within 2 steps is at least",
        ["(required: 0.5) for the", "-counts as a success"],
    ),
    "steep discount": (
        reward(EASY, returns="(horizon 9) (discount 0.2) (return-range 0 2)"),
        "certified",
        "With 99%",
        ["after step 3 carry at most 1%"],
    ),
    "some steps": (
        safety(unsafe="(and crashed (or (> 2.5 step) (== step 3)))"),
        "certified",
        "Safe",
        ["so only steps 0 to 3 are tested"],
    ),
    "early goal": (
        safety() + "(declare-goal (and (not crashed) (>= step 2)))",
        "certified",
        "Sure to reach",
        ["reaches the goal by step 2, and later steps are not covered"],
    ),
    "exact sensor": (
        camera("(radius [1, 1, 0, 1])"),
        "certified",
        "Safe",
        ["sensor 1: 1,", "on sensor 2, which"],
    ),
    "mask": (
        equations("(seeds 0)", '(network q "sign.onnx") (action argmax (mask legal))'),
        "certified",
        "Safe",
        ["limited by the mask legal, which no attack changes"],
    ),
    "one start": (
        equations("(all-starts (and (== x 0) (== legal[0] 1) (== legal[1] 1)))"),
        "certified",
        "Safe for 3 steps from the one start (",
        ["no simulator has tested", "A reset can give other starts"],
    ),
    "ends of equations": (
        equations("(all-starts) (allow-termination)", more="(terminates (> x -1))"),
        "certified",
        "Safe until",
        ["32 of 32 trial episodes ended by step 1.", "-other starts"],
    ),
    "risk": (
        safety(
            "(horizon 1) (seeds 0) (radius 0.01) (samples 99) (confidence 0.9) (risk 0.9)", norm="l2"
        ).replace('(network q "sign.onnx")', '(gaussian-noise 0.1) (network q "sign.onnx") (median 3)'),
        "certified",
        "With 90% confidence, at least 10% of runs are safe for 1 step from seed 0",
        [],
    ),
    "any return": (reward("(episodes 9) (radius 9) (at-least 0)"), "certified", "With", ["Any policy meets"]),
    "shortfall": (
        reward("(episodes 200) (radius 0) (at-least 0.9)", sigma=9),
        "violated",
        "Short of the required 0.9: 200 episodes with no attack average 0.",
        ["no episode returns more than 1"],
    ),
    "too little noise": (
        reward("(episodes 400) (radius 0.2) (at-least 0.75)", sigma=0.2),
        "unknown",
        "Unknown whether the mean return",
        ["too little noise", "-more time"],
    ),
}


@pytest.mark.parametrize(("text", "verdict", "start", "phrases"), LINES.values(), ids=LINES)
def test_the_line_carries_its_conditions(check, keys, text, verdict, start, phrases):
    result = check(text)
    assert result.verdict == verdict, result.message
    assert result.summary.startswith(start), result.summary
    for phrase in phrases:
        assert (phrase.removeprefix("-") in result.summary) != phrase.startswith("-"), result.summary
    assert reinproof.verify(result.certificate, keys.public, workers=1).summary == result.summary


def test_a_floor_that_is_known_is_no_condition(checker, tmp_path):
    result = checker.check(Project(tmp_path).write("a.rlspec", CARTPOLE_REWARD))
    assert result.verdict == "certified"
    assert "floor" not in result.summary
    assert "Any policy" not in result.summary
    # No pole falls within a step.
    lax = Project(tmp_path).write("a.rlspec", CARTPOLE_REWARD.replace("at-least 10", "at-least 1"))
    assert "Any policy meets" in checker.check(lax).summary


def test_a_claim_cannot_hide_random_steps(check, keys):
    result = check(safety(LATE, '(option "draw" "own")'))
    resign(result.certificate, keys.private, lambda it: it["predicate"]["claim"].update(random_steps=False))
    audit = reinproof.verify(result.certificate, keys.public, workers=1)
    assert (audit.valid, "the claim does not say so" in audit.message) == (False, True)


REFUSED = {
    **{
        f"{name} in the {where}": (text, f"the global generator of {name},")
        for name in ("np.random", "random", "torch")
        for options in [f'(option "draw" "{name}")']
        for where, text in {
            "search": safety(LATE, options),
            "rollouts": reward(
                "(episodes 9) (radius 0) (at-least 0)", options, 0.001, NEVER.replace("1", "61")
            ),
        }.items()
    },
    "entropy": (safety(options='(option "seeds_wind" false)'), "does not seed its generator wind.gusts"),
    "pixel units": (camera("(radius 8/255)"), "run from 0 to 255: for 8/255 of a pixel's range, write 8"),
    "l2": (camera("(radius 0.99)", norm="l2"), "(radius 0.99) can change nothing"),
    "search": (camera("(search-up-to 0.5)"), "(search-up-to 0.5) can change nothing"),
    "each sensor": (camera("(radius [0.5, 0.5, 0, 0.1])"), "can change nothing"),
    "clock for a goal": (safety() + "(declare-goal (or crashed (> step 1.5)))", "every state at step 2,"),
    "event at the start": (
        reward(EASY, returns="(horizon 2) (return (eventually (not crashed)))"),
        "already holds at each of the 64 starts",
    ),
    "certainty": (safety(SHARE.format(16, 1, 0)), "more than the limit"),
}


@pytest.mark.parametrize(("text", "words"), REFUSED.values(), ids=REFUSED)
def test_a_spec_whose_verdict_would_mislead_is_refused(check, text, words):
    result = check(text)
    assert (result.verdict, result.certificate) == ("error", None)
    assert words in result.message


def test_whole_radii_and_no_radius_stay_legal(check):
    verdicts = [check(camera(f"(radius {radius})")).verdict for radius in (0, 1, 8)]
    assert verdicts == ["certified", "certified", "violated"]


@pytest.mark.parametrize(
    ("returns", "more"),
    [
        (NEVER, ""),
        ("(horizon 1) (return-range -0.5 1)", ""),
        ("(horizon 1) (return-range -70 1)", ""),
        ("(horizon 1) (return-range 0 1)", "(divergence total-variation)"),
    ],
)
def test_the_episodes_asked_for_are_just_enough_for_a_perfect_sample(check, returns, more):
    def with_episodes(count):
        at_least = -9 if "-70" in returns else 0.8
        return check(
            reward(f"(episodes {count}) (radius 1e-7) (at-least {at_least}) {more}", "", 1e-6, returns)
        )

    needed = int(with_episodes(2).message.rpartition("(episodes ")[2].partition(")")[0])
    assert (with_episodes(needed - 1).verdict, with_episodes(needed).verdict) == ("error", "certified")


def test_fresh_starts_expose_a_lucky_seed_and_bear_out_an_honest_one(check, keys):
    """Half of all starts are safe at this radius."""

    def is_lucky(seed):
        digests = (hashlib.sha256(f"reinproof start {seed} {i}".encode()).digest() for i in range(16))
        return all(np.random.default_rng(int.from_bytes(it[:4])).random() > 0.501 for it in digests)

    assert is_lucky(20632)
    for sample, status in ((16, 0.7, 20632), Status.FAILED), ((16, 0.1, 0), Status.PASSED):
        result = check(safety(SHARE.format(*sample)))
        assert result.verdict == "certified"
        assert reinproof.verify(result.certificate, keys.public, workers=1, fresh=True).status == status


FOLDERS = [
    ("ends-early", "q.rlspec", "violated", "The episode ends early at step 8 from seed 0"),
    ("empty-unsafe-set", "q.rlspec", "error", "The unsafe set is empty"),
    ("unseeded-noise", "q.rlspec", "error", "global generator of np.random"),
    ("slippery-lake", "q.rlspec", "certified", ONLY_THESE_DRAWS),
    ("false-floor", "q.rlspec", "certified", "assumed floor"),
    ("lucky-seed", "q.rlspec", "certified", "at least 0.7498"),
    ("pixel-units", "q.rlspec", "error", "from 0 to 255"),
    ("float32-constant", "q.vnnlib", "violated", "(sat)"),
    ("fixed-input", "q.vnnlib", "unknown", "rounding"),
    ("too-few-samples", "reward.rlspec", "error", "at least 66 episodes are needed"),
    ("too-few-samples", "starts.rlspec", "error", "at least 66 sampled starts are needed"),
    ("point-query-spins", "q.vnnlib", "unknown", "rounding"),
]


@pytest.mark.parametrize(("name", "spec", "verdict", "words"), FOLDERS, ids=[row[0] for row in FOLDERS])
def test_specs_that_once_misled(real_data, tmp_path, keys, name, spec, verdict, words):
    folder = shutil.copytree(real_data / "faults" / name, tmp_path / name, copy_function=shutil.copyfile)
    networks = folder / "policy.onnx" if spec.endswith("vnnlib") else {}
    options = {"imports": list(map(str, folder.glob("world.py"))), "networks": networks, "workers": 1}
    with reinproof.Checker(key=keys.private, out=tmp_path, timeout=60, **options) as checker:
        result = checker.check(folder / spec)
    assert (result.verdict, result.was_stopped) == (verdict, False)
    assert words in (result.message or result.summary)
    if name == "lucky-seed":
        audit = reinproof.verify(result.certificate, keys.public, spec=folder / spec, fresh=True, **options)
        assert (audit.status, "fresh starts" in audit.message) == (Status.FAILED, True)


def test_the_line_says_when_nothing_ever_met_the_unsafe_set(check):
    never_met = "Random play never met the states to avoid"
    beyond_reach = safety(options='(declare-state x Real [] "x")', unsafe="(> x 2)")
    assert never_met in check(beyond_reach).summary
    assert never_met not in check(safety()).summary


def test_the_line_says_when_the_sampled_starts_are_all_one(check):
    sampled = "(sample-starts 30) (confidence 0.9) (at-least 0.5)"
    one_start = equations(sampled).replace("(<= (abs x) 0.1)", "(== x 0)")
    assert "there may be only one start" in check(one_start).summary
    assert "there may be only one start" not in check(equations(sampled)).summary


def test_a_radius_that_no_sample_could_bear_is_still_attacked(check):
    assert check(reward("(episodes 100) (radius 9) (at-least 0.5)")).verdict == "violated"
    beyond_the_noise = check(reward("(episodes 100) (radius 0.09) (at-least 0.5)", sigma=0.001))
    assert (beyond_the_noise.verdict, beyond_the_noise.claim.cause) == ("unknown", "noise")
