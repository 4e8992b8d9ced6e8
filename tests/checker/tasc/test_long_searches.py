"""What a long search says, and what a stopped sample keeps."""

import re
import threading
from dataclasses import replace

import numpy as np
import pytest

from reinproof.search import SearchSettings
from reinproof.search.alternatives import other_query
from reinproof.search.task import SafetyTask
from reinproof_spec.language import parse_spec
from reinproof_verify.safety.evidence import EXCLUDED, StartEvidence
from testkit.projects import SAFETY
from tests.checker.tasc.worlds import POLE, balancer

WIDE = POLE.replace("0.08", "3")
SAMPLE = "(horizon 5) (radius 0.05) (sample-starts 12) (confidence 0.9) (at-least 0.05)"


@pytest.fixture
def early_forecast(desk, monkeypatch):
    monkeypatch.setattr("reinproof.search.monitor._FIRST_FORECAST_STEPS", 16)
    monkeypatch.setattr("reinproof.search.forecast._LEAST_SECONDS", 600)
    desk.settings = SearchSettings(max_nodes=1200)
    balancer(desk.model)


def test_a_tree_that_cannot_finish_names_a_horizon_that_does(desk, early_forecast):
    remarks, query = [], "(seeds 0) (radius 0.3) (allow-termination)"
    assert desk.check(WIDE, f"(horizon 200) {query}", announce=remarks.append).claim.cause == "size"
    (warning,) = [remark for remark in remarks if "too fast" in remark]
    assert warning.endswith("(certify-safety (horizon 200) (all-starts) (radius 0.3) (allow-termination))")
    horizon = int(re.search(r"can reach \(horizon (\d+)\)", warning)[1])
    remarks.clear()
    assert (
        desk.check(WIDE, f"(horizon {horizon}) {query}", announce=remarks.append).claim.verdict == "certified"
    )
    assert (horizon > 4, remarks) == (True, [])


def test_without_equations_the_advice_is_an_event(tmp_path):
    spec = parse_spec(SAFETY.replace("CartPole-v1", "Mine-v0"), tmp_path / "mine.rlspec")
    query = other_query(spec, spec.query).partition(" write ")[2]
    assert "(return (never (> (abs S[2]) 0.09)))" in query
    head = SAFETY.partition("(certify-safety")[0].replace("(declare-unsafe (> (abs S[2]) 0.09))", "")
    noisy = head.replace("(declare-policy", "(declare-policy (gaussian-noise 0.1)")
    assert parse_spec(noisy + query, spec.path).backend == "receps"


def test_progress_gives_the_radii_and_what_is_left(desk, monkeypatch):
    monkeypatch.setattr("reinproof.search.monitor._SECONDS_BETWEEN_STANDINGS", 0)
    balancer(desk.model)
    lines = []
    claim = desk.check(POLE, "(horizon 8) (seeds 0 1) (radius 0.001) (search-up-to 2)", lines=lines).claim
    assert any(line.startswith("nothing proved, no attack, 2 starts short of 0.001") for line in lines)
    proved, attack = re.match(r"proved (\S+), attack (\S+), 0 starts left", lines[-1]).groups()
    assert [float(proved), float(attack)] == pytest.approx([claim.radius, claim.attack_radius], rel=1e-3)


def after_groups(monkeypatch, act):
    search, groups = SafetyTask.search, []

    def search_then_act(self, *given, **named):
        groups.append(self.seeds)
        return act(groups, search(self, *given, **named))

    monkeypatch.setattr(SafetyTask, "search", search_then_act)
    return groups


def test_a_stopped_sample_keeps_the_starts_that_it_finished(desk, monkeypatch):
    balancer(desk.model)
    monkeypatch.setattr("reinproof.tasc.sample._STEPS_A_GROUP", 10)
    whole, stop = desk.check(WIDE, SAMPLE), threading.Event()
    groups = after_groups(monkeypatch, lambda groups, result: (len(groups) == 3 and stop.set()) or result)
    part = desk.check(WIDE, SAMPLE, interrupted=stop)
    assert (
        sum(start.is_proved(0.05) for start in part.starts) == sum(map(len, groups)) < len(part.starts) == 12
    )
    assert 0 < part.claim.bound < whole.claim.bound


def test_a_hard_start_waits_for_the_others(desk, monkeypatch):
    def leave_the_first_undecided(groups, result):
        if len(groups) > 1:
            return result
        first = result.starts[0]
        skipped = int((first.tree.edges == EXCLUDED).sum())
        return replace(
            result, starts=[StartEvidence(first.seed), *result.starts[1:]], reasons=result.reasons[skipped:]
        )

    balancer(desk.model)
    groups = after_groups(monkeypatch, leave_the_first_undecided)
    outcome = desk.check(WIDE, SAMPLE)
    seeds = [start.seed for start in outcome.starts]
    assert [seed for group in groups for seed in group] == [*seeds, seeds[0]]
    assert all(start.is_proved(0.05) for start in outcome.starts)


def test_a_sample_that_needs_several_passes_is_the_same_for_any_number_of_workers(desk):
    desk.settings = SearchSettings(first_edges=4)
    balancer(desk.model)
    one, two = (desk.check(WIDE, SAMPLE, workers=count) for count in (1, 2))
    assert all(start.is_proved(0.05) for start in one.starts)
    assert all(np.array_equal(one.evidence[name], two.evidence[name]) for name in one.evidence)
