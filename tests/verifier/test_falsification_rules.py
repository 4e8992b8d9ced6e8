"""Each rule of docs/format/falsification.md, on a slider that two frames of -1 take to 0.5 and then 0.75."""

import numpy as np
import pytest

from reinproof_verify.claim import Claim
from tests.checker.falsification.worlds import slider
from tests.verifier.forge import with_claim, with_columns, with_entry

SAMPLE = "(sample-starts 3) (confidence 0.9) (at-least 0.5) (radius 1)"


def issue(desk, query="(seeds 7 8) (radius 1)", starts=(1,), verdict="violated", confidence=None, **options):
    """The second observation is 0.5, so its frame is -0.5."""
    text, count = slider(desk.folder, query, gains=(-0.25, -0.25), **options).read_text(), len(starts)
    evidence = {
        "attack.start": np.array(starts, np.uint32),
        "attack.radius": np.ones(count),
        "attack.failure": np.zeros(count, np.uint8),
        "attack.steps": np.full(count, 2, np.uint32),
        "attack.frames": np.tile([[-1, -1], [-0.5, -0.5]], (count, 1)),
        "attack.actions": np.tile([[0.5], [0.25]], (count, 1)),
    }
    return desk.issue(text, Claim(verdict, "falsification", None, 1.0, None, confidence), evidence)


@pytest.fixture(scope="session")
def broken(desk):
    return issue(desk)


def test_the_verdict_follows_from_the_radius(desk, broken):
    desk.accepts(broken)
    desk.accepts(issue(desk, "(seeds 7 8) (radius 0.99)", verdict="unknown"))
    desk.rejects(issue(desk, "(seeds 7 8) (radius 0.99)"), "verdict is violated")
    desk.rejects(with_claim(broken, verdict="unknown"), "verdict is unknown")


def test_no_evidence_is_certified(desk, broken):
    empty = with_claim(with_columns(broken, dict.fromkeys(broken.evidence)), attack_radius=None)
    desk.accepts(with_claim(empty, verdict="unknown"))
    desk.rejects(with_claim(empty, verdict="certified"), "verdict is certified")
    desk.rejects(empty, "verdict is violated")


@pytest.mark.parametrize("figure", ["radius", "bound", "attack_radius", "confidence"])
def test_no_figure_may_be_made_up(desk, broken, figure):
    desk.rejects(with_claim(broken, **{figure: 0.5}), f"the claim's {figure} is 0.5")


def test_a_sample_needs_enough_distinct_starts(desk):
    """Three failures of three leave a share of at most 1 - 0.1^(1/3) = 0.536."""
    enough = SAMPLE.replace("0.5", "0.54")
    desk.accepts(issue(desk, enough, (0, 1, 2), confidence=0.9))
    desk.rejects(issue(desk, SAMPLE, (0, 1, 2), confidence=0.9), "verdict is violated")
    desk.rejects(issue(desk, enough, (0, 1), confidence=0.9), "verdict is violated")
    desk.rejects(issue(desk, enough, (0, 1, 1), confidence=0.9), "must rise")
    desk.rejects(issue(desk, enough, (0, 1, 3), confidence=0.9), "be below 3")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"attack.failure": [3]}, "expected 0, 1 or 2"),
        ({"attack.steps": [3]}, "expected shape"),
        ({"attack.frames": [[-1.0], [-0.5]]}, "expected shape"),
        ({"attack.actions": [[0.5, 0], [0.25, 0]]}, "expected shape"),
        ({"extra": np.zeros(1)}, "makes no use"),
    ],
)
def test_malformed_evidence(desk, broken, columns, cause):
    desk.rejects(with_columns(broken, columns), cause)


def test_an_action_may_differ_only_by_rounding(desk, broken):
    desk.accepts(with_entry(broken, "attack.actions", 1, 0.25 + 2**-14))
    desk.rejects(with_entry(broken, "attack.actions", 1, 0.25 + 2**-13), "step 1: the policy takes", "replay")


def test_the_run_must_fail_as_and_when_it_says(desk, broken):
    frames, actions = broken.evidence["attack.frames"], broken.evidence["attack.actions"]

    def of_steps(rows):
        columns = {
            "attack.steps": [len(rows)],
            "attack.frames": frames[rows],
            "attack.actions": actions[rows],
        }
        return with_columns(broken, columns)

    desk.rejects(of_steps([0]), "but the run goes on", "replay")
    desk.rejects(of_steps([0, 1, 1]), "already over", "replay")
    desk.rejects(with_columns(broken, {"attack.failure": [1]}), "but the state is unsafe", "replay")


def test_the_ball_is_exact(desk, broken):
    below = np.nextafter(1, 0)
    smaller = with_claim(with_columns(broken, {"attack.radius": [below]}), attack_radius=below)
    desk.rejects(smaller, "needs the radius 1.0", "replay")
    desk.rejects(issue(desk, norm="l2"), "needs the radius 1.414", "replay")
    desk.rejects(issue(desk, "(seeds 7 8) (radius [1, 0.5])"), "needs the radius 2.0", "replay")


def test_a_frame_must_be_one_that_an_attacker_may_show(desk, broken):
    desk.rejects(issue(desk, "(seeds 7 8) (radius [1, 0])"), "no attacker may show", "replay")
    desk.rejects(with_entry(broken, "attack.frames", (1, 0), -0.5 + 1e-12), "no attacker may show", "replay")
