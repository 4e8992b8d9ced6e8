"""Goals, early ends and each sensor's error, in correctly signed evidence."""

import pytest

import reinproof
from reinproof_verify import verify
from reinproof_verify.claim import Claim
from testkit.folders import ROOT
from testkit.models import write_mlp
from tests.checker.receps import worlds  # noqa: F401
from tests.verifier.forge import TRUSTED, payload_of, sign, with_columns
from tests.verifier.walk import attack_columns, no_attack, no_tree, tree_columns, walk

pytestmark = pytest.mark.usefixtures("safe")

RELEASED = ROOT / "tests/verifier/format1/termination"
CLIFF = {"options": '(option "edge" 0.5)', "horizon": 2}
OVER_THE_CLIFF = tree_columns([2, 1, 2, 2, 2, 2], ())
TWO_STEPS_HOME = tree_columns([1, 0, 0, 2, 0, 0], (), 0.25)


def proved(desk, text, tree):
    return desk.issue(text, Claim("certified", "tasc", float(tree["tree.radius"][0])), tree | no_attack())


def broken(desk, text, radius, **attack):
    claim = Claim("violated", "tasc", None, radius)
    return desk.issue(text, claim, no_tree() | attack_columns(radius, **attack))


def as_format_1(desk, certificate):
    payload = payload_of(certificate).replace(b'"format_version":2', b'"format_version":1')
    return verify(sign(payload, desk.folder / "relabelled.cert.json"), TRUSTED, workers=desk.workers)


def homeward(horizon, goal="(== x 0)"):
    text = walk("(seeds 0) (radius 0.25)", horizon=horizon, options='(option "start" 2.0)', unsafe="(> x 9)")
    return f"{text} (declare-goal {goal})"


def ledge(norm, errors):
    """The observation is (0, 0), and the policy falls once its two sensors sum to 1."""
    return f"""(spec-version <1.0>) (declare-environment "RewardLedge-v0" (option "actions" 3))
        (declare-policy (network q "both_sensors.onnx") (action argmax)) (declare-unsafe terminated)
        (declare-perturbation observation {norm} per-step)
        (certify-safety (horizon 1) (seeds 0) (radius {errors}) (search-up-to 9))"""


@pytest.fixture(scope="session", autouse=True)
def _sum_model(desk):
    write_mlp(desk.folder / "both_sensors.onnx", [([[0, 0], [1, 1], [0, 0]], [1, 0, -1])])


def test_an_early_end_is_no_leaf(desk):
    desk.rejects(proved(desk, walk(**CLIFF), OVER_THE_CLIFF), "the episode ends early", "replay")
    desk.accepts(proved(desk, walk("(seeds 0) (radius 1) (allow-termination)", **CLIFF), OVER_THE_CLIFF))


def test_a_certificate_relabelled_as_format_1_says_that_its_paths_end_early(desk):
    forged = with_columns(proved(desk, walk(**CLIFF), OVER_THE_CLIFF), {"attack.failure": None})
    audit = as_format_1(desk, forged)
    assert audit.valid, audit.message
    assert audit.summary.startswith("Safe until the episode ends")
    assert "paths end early, the first at step 1, and that counts as safe" in audit.summary


def test_format_1_has_no_goal_and_no_other_failure(desk):
    late = with_columns(proved(desk, homeward(2), TWO_STEPS_HOME), {"attack.failure": None})
    assert "format 1 cannot have a goal" in as_format_1(desk, late).message
    fall = broken(desk, walk(**CLIFF), 1.0, actions=(2,), scales=(1,), offsets=(-1,), failure=1)
    assert "attack.failure" in as_format_1(desk, fall).message
    audit = as_format_1(desk, with_columns(fall, {"attack.failure": None}))
    assert (audit.valid, audit.replay.holds) == (False, False)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("early-end", "certified", "Every covered path ends early, by step 11"),
        ("counterexample", "violated", "Unsafe at step 8"),
    ],
)
def test_the_releases_certificates_keep_their_meaning(name, verdict, words):
    audit = reinproof.verify(RELEASED / f"{name}.cert.json", RELEASED / "signer.pub", workers=1)
    assert (audit.valid, audit.verdict) == (True, verdict), audit.message
    assert words in audit.summary


def test_a_leaf_must_be_in_the_goal(desk):
    for horizon in 2, 3:
        desk.accepts(proved(desk, homeward(horizon), TWO_STEPS_HOME))
    desk.rejects(proved(desk, homeward(2, "(== x -1)"), TWO_STEPS_HOME), "the goal is missed", "replay")
    desk.rejects(proved(desk, homeward(3, "(== x -1)"), TWO_STEPS_HOME), "cut short", "replay")


@pytest.mark.parametrize("goal", ["(== x 1)", "(== x 2)"])
def test_a_tree_stops_at_the_goal(desk, goal):
    desk.rejects(proved(desk, homeward(2, goal), TWO_STEPS_HOME), "the run is over", "replay")


@pytest.mark.parametrize(
    ("text", "attack", "failure"),
    [
        (walk("(seeds 0) (radius 2)"), {"radius": 2.0}, 0),
        (walk(**CLIFF), {"radius": 1.0, "actions": (2,), "scales": (1,), "offsets": (-1,)}, 1),
        (homeward(1), {"radius": 0.0, "actions": (0,), "scales": (0,), "offsets": ()}, 2),
    ],
    ids=["unsafe", "ended early", "goal missed"],
)
def test_a_counterexample_names_its_own_failure(desk, text, attack, failure):
    true = broken(desk, text, failure=failure, **attack)
    desk.accepts(true)
    for other in {0, 1, 2} - {failure}:
        desk.rejects(with_columns(true, {"attack.failure": [other]}), "it claims that", "replay")
    desk.rejects(with_columns(true, {"attack.failure": [3]}), "unknown failure 3")
    desk.rejects(with_columns(true, {"attack.failure": None}), "attack.failure")


def test_a_counterexample_cannot_pass_through_the_goal(desk):
    through = {"actions": (0, 0), "scales": (0, 0), "offsets": (), "failure": 2}
    desk.rejects(broken(desk, homeward(2, "(== x 1)"), 0.0, **through), "already over", "replay")


@pytest.mark.parametrize(("norm", "exact"), [("linf", 1 / 0.7), ("l2", 2)])
def test_the_region_is_stretched_by_each_error(desk, norm, exact):
    text = ledge(norm, "[0.3, 0.4]")
    desk.accepts(proved(desk, text, tree_columns([2, 0, 0], (), 0.999 * exact)))
    desk.rejects(proved(desk, text, tree_columns([2, 0, 0], (), 1.001 * exact)), "action 1 is not excluded")


@pytest.mark.parametrize(
    ("norm", "errors", "offsets", "cause"),
    [
        ("linf", "[0.25, 4]", (1, 0.25), None),
        ("linf", "[0.25, 4]", (1 + 2**-23, 0.25), "exceeds the radius"),
        ("l2", "[0.25, 4]", (0, 1), None),
        ("l2", "[0.25, 4]", (2**-40, 1), "exceeds the radius"),
        ("linf", "[0.25, 0]", (1, 99), "takes action 0, not 1"),
    ],
)
def test_a_counterexample_keeps_exactly_to_each_sensors_error(desk, norm, errors, offsets, cause):
    certificate = broken(desk, ledge(norm, errors), 1.0, actions=(1,), scales=(1,), offsets=offsets)
    if cause:
        desk.rejects(certificate, cause, "replay")
    else:
        desk.accepts(certificate)


def test_a_list_of_the_wrong_length_is_a_fault_of_the_subject(desk):
    desk.rejects(proved(desk, ledge("linf", "[1]"), tree_columns([2, 0, 0], ())), "has length 1", "subject")
