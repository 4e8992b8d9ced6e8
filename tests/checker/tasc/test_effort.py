"""What the search spends, and that its result depends on nothing but the spec."""

import numpy as np
import pytest
import torch

from reinproof.search import SearchSettings
from reinproof.search.bound_oracle import BoundOracle
from reinproof.search.explorer import AsyncExplorer
from reinproof_verify.safety.evidence import EXCLUDED
from testkit.models import write_mlp
from tests.checker.tasc.worlds import HIGHWAY, POLE, balancer, exact_radius, line


def test_a_requirement_takes_only_the_steps_of_its_tree(desk):
    balancer(desk.model)
    outcome = desk.check(POLE, f"(horizon 9) (seeds 0) (radius {0.9 * exact_radius(0, 9)})")
    assert outcome.steps == (outcome.starts[0].tree.edges != EXCLUDED).sum() > 20


def test_a_proof_that_succeeds_bounds_each_node_once(desk, monkeypatch):
    balancer(desk.model)
    bounded, margins = [], BoundOracle.margins
    monkeypatch.setattr(
        BoundOracle,
        "margins",
        lambda self, nodes, *rest: bounded.extend(nodes) or margins(self, nodes, *rest),
    )
    outcome = desk.check(POLE, f"(horizon 9) (seeds 0) (radius {0.9 * exact_radius(0, 9)})")
    assert sorted(bounded) == list(range(len(outcome.starts[0].tree.edges)))


def test_far_from_the_horizon_branch_and_bound_spares_a_subtree(desk):
    """Going right scores relu(x) - relu(x), which CROWN cannot cancel near 0. Staying scores 0.1."""
    scores = np.array([[0.0, 0.0], [0.0, 0.0], [1.0, -1.0]]), np.array([-1.0, 0.1, 0.0])
    write_mlp(desk.model, [(np.ones((2, 1)), np.zeros(2)), scores])
    tree = desk.check(line(), "(horizon 8) (seeds 0) (radius 0.4)").starts[0].tree
    assert tree.depths[tree.edges[:, 2] != EXCLUDED].tolist() == [3, 4, 5, 6, 7]


def test_a_sample_keeps_trees_only_for_the_starts_that_it_proves(desk):
    balancer(desk.model)
    query = "(horizon 6) (radius 0.1) (sample-starts 12) (confidence 0.9) (at-least 0.05)"
    starts = desk.check(POLE, query).starts
    is_safe = [exact_radius(start.seed, 6) > 0.1 for start in starts]
    assert [start.tree is not None for start in starts] == is_safe
    assert [start.counterexample is None for start in starts] == is_safe
    assert 0 < sum(is_safe) < len(starts)


def test_no_edge_is_stepped_twice(desk, monkeypatch):
    balancer(desk.model)
    asked, submit = [], AsyncExplorer.submit
    monkeypatch.setattr(
        AsyncExplorer, "submit", lambda self, requests: asked.extend(requests) or submit(self, requests)
    )
    monkeypatch.setattr("reinproof.verify", lambda *_, **__: type("Skipped", (), {"valid": True}))
    outcome = desk.check(POLE, "(horizon 9) (seeds 0 1) (search-up-to 2)")
    assert len(asked) == len(set(asked)) == outcome.steps + 2


def test_the_evidence_is_the_same_for_any_number_of_workers(desk):
    balancer(desk.model)
    one, two = (desk.check(POLE, "(horizon 8) (seeds 0 1) (search-up-to 2)", workers=n) for n in (1, 2))
    assert one.claim == two.claim
    assert all(np.array_equal(one.evidence[name], two.evidence[name]) for name in one.evidence)


def test_a_tree_takes_a_few_bytes_a_node(desk):
    balancer(desk.model)
    outcome = desk.check(POLE.replace("0.08", "3"), "(horizon 10) (seeds 0) (radius 0.3)")
    nodes = len(outcome.starts[0].tree.edges)
    assert nodes > 200
    assert sum(column.nbytes for column in outcome.evidence.values()) < 5 * nodes


@pytest.mark.parametrize(
    ("query", "verdict"), [("(radius 0.5)", "violated"), ("(search-up-to 0.5)", "certified")]
)
def test_a_tree_too_wide_to_finish_still_ends_with_an_attack(desk, query, verdict):
    desk.settings = SearchSettings(first_edges=64, default_top_level=0)
    balancer(desk.model)
    claim = desk.check(POLE.replace("0.08", "0.2"), f"(horizon 25) (seeds 0) {query}").claim
    assert claim.verdict == verdict
    assert claim.radius < claim.attack_radius <= 0.5


@pytest.mark.parametrize(("seed", "radius"), [(2, 0.007), (3, 0.006)])
def test_a_real_highway_policy_reaches_the_radius_of_plain_crown(desk, real_data, seed, radius):
    model = real_data / "policies" / "cogs188_dqn_highway.onnx"
    outcome = desk.check(HIGHWAY, f"(horizon 5) (seeds {seed}) (radius {radius})", model=model)
    assert outcome.claim.verdict == "certified"


def test_a_search_at_its_limit_on_size_says_so_and_keeps_its_radius(desk):
    desk.settings = SearchSettings(max_nodes=100)
    balancer(desk.model)
    remarks = []
    query = f"(horizon 9) (seeds 0) (radius {0.9 * exact_radius(0, 9)})"
    claim = desk.check(POLE, query, announce=remarks.append).claim
    assert claim.verdict == "unknown"
    assert claim.radius > 0
    assert any("limit on size" in remark for remark in remarks)


def test_a_search_holds_torch_to_one_thread_and_then_lets_go(desk, monkeypatch):
    balancer(desk.model)
    seen, submit, before = set(), AsyncExplorer.submit, torch.get_num_threads()
    monkeypatch.setattr(
        AsyncExplorer, "submit", lambda *given: seen.add(torch.get_num_threads()) or submit(*given)
    )
    monkeypatch.setattr("reinproof.verify", lambda *_, **__: type("Skipped", (), {"valid": True}))
    torch.set_num_threads(3)
    try:
        desk.check(POLE, "(horizon 2) (seeds 0) (radius 0)")
        assert (seen, torch.get_num_threads()) == ({1}, 3)
    finally:
        torch.set_num_threads(before)
