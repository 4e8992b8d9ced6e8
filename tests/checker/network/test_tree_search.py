import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from reinproof.backend import Run
from reinproof.bounds import branching, linear_brancher
from reinproof.network import solver, tree_search
from reinproof.workers import Workers
from reinproof_spec.executors import Cache, Executor
from reinproof_spec.language import read_spec
from reinproof_spec.problem import load_problem
from reinproof_verify.certificate import read_certificate
from testkit import models as build
from testkit.lyapunov import write_decrease
from tests.checker.network.queries import check_and_verify, write_query

DECREASE = "(assert (<= Y_0 0)) (assert (<= Y_1 2))"


class Unpunctual(Executor):
    """Threads that stand for many workers, and finish in no particular order."""

    def __init__(self, count):
        self.count, self.cache, self.tasks, self._threads = count, Cache(), 0, ThreadPoolExecutor(count)

    def submit(self, function, *arguments):
        def run(call):
            time.sleep(random.random() / 50)
            return pickle.loads(pickle.dumps(function(*pickle.loads(call))))

        self.tasks += 1
        return self._threads.submit(run, pickle.dumps(arguments))


def deep_query(folder, width, margin):
    """Can the first output of a deep network be this much less than the least on a grid?"""
    model = build.write_random_mlp(folder / "m.onnx", [3, *[width] * 4, 1], seed=1)
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 31)] * 3), -1).reshape(-1, 3)
    limit = build.load(model).run(grid).min() - margin
    return write_query(folder / "q.vnnlib", [(-2, 2)] * 3, 1, f"(assert (<= Y_0 {limit:.6f}))"), model


def evidence_of(query, model, workers):
    finding = solver.certify(load_problem(read_spec(query), {"": model}), Run(workers))
    return finding.claim.verdict, {name: column.tobytes() for name, column in finding.evidence.items()}


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(linear_brancher, "NEURONS_AT_ONCE", 800)
    monkeypatch.setattr(tree_search, "STEPS_IN_A_TASK", 2)
    monkeypatch.setattr(tree_search, "TASKS_BEFORE_WORKERS", 0)


@pytest.mark.parametrize(("margin", "verdict"), [(0.02, "certified"), (0.0024, "violated")])
def test_the_evidence_does_not_depend_on_the_workers(tmp_path, small_tasks, monkeypatch, margin, verdict):
    monkeypatch.setattr(solver._Solver, "_attack", lambda *_: iter(()))
    query, model = deep_query(tmp_path, 24, margin)
    alone, many = Unpunctual(1), Unpunctual(5)
    expected = evidence_of(query, model, alone)
    assert (expected[0], alone.tasks) == (verdict, 0)
    assert evidence_of(query, model, many) == expected
    assert many.tasks > many.count


def test_a_worker_process_computes_the_same_bits(tmp_path):
    query, model = deep_query(tmp_path, 24, 0.02)
    problem = load_problem(read_spec(query), {"": model})
    with Workers(1) as workers:
        state = solver._Solver(problem.spec, *problem.models.values(), Run(workers))
        brancher = linear_brancher.LinearBrancher(state.network, state._property([0]))
        forest = branching.Forest(brancher)
        forest.plant(brancher, forest.owners)
        task = (state.network.graph, "key", type(brancher), brancher.prop, 1, forest.take())
        there = workers.submit(tree_search._explore_in_worker, *task).result().take()
    here = tree_search._explore_in_worker(*task).take()
    assert len(here) > 4
    assert all(map(torch.equal, vars(here).values(), vars(there).values()))


def test_a_later_round_goes_on_with_the_same_tree(tmp_path, key, small_tasks, monkeypatch):
    query, model = deep_query(tmp_path, 24, 0.02)
    short, long = solver.Round(1, 1, 0, 20), solver.Round(1, 1, 0, 5000)
    monkeypatch.setattr(solver, "ROUNDS", (short,))
    assert check_and_verify(query, model, key, workers=1).claim.cause == "effort"

    plantings = []
    monkeypatch.setattr(solver, "ROUNDS", (short, long))
    monkeypatch.setattr(solver, "TreeSearch", lambda *it: plantings.append(it) or tree_search.TreeSearch(*it))
    assert check_and_verify(query, model, key, workers=1).verdict == "certified"
    assert len(plantings) == 1


@pytest.mark.parametrize(
    "limit",
    [
        "bounds.branching.MAX_OPEN_BYTES",
        "bounds.branching.MAX_EVIDENCE_BYTES",
        "network.solver.MAX_EVIDENCE_BYTES",
    ],
)
def test_a_search_that_outgrows_its_memory_proves_nothing(tmp_path, key, monkeypatch, limit):
    monkeypatch.setattr(f"reinproof.{limit}", 500)
    result = check_and_verify(*deep_query(tmp_path, 24, 0.02), key, workers=1)
    assert (result.verdict, result.claim.cause) == ("unknown", "size")


def test_a_lyapunov_decrease_is_proved_by_quadratic_forms(tmp_path, key):
    model = write_decrease(tmp_path / "m.onnx", 4)
    query = write_query(tmp_path / "q.vnnlib", [(0.1, 1), *[(-1, 1)] * 3], 2, DECREASE)
    result = check_and_verify(query, model, key, workers=1)
    assert result.verdict == "certified"
    evidence = read_certificate(result.certificate).evidence
    assert evidence["proof.method"].tolist() == [3]
    assert 1 < evidence["proof.pieces"][0] < 500


def test_a_near_tie_that_only_the_subdomains_meet_ends_the_search(tmp_path, key, small_tasks, monkeypatch):
    monkeypatch.setattr(solver._Solver, "_attack", lambda *_: iter(()))
    model = build.write_random_mlp(tmp_path / "m.onnx", [2, 64, 64, 1], "Sigmoid")
    least = build.load(model).run(np.array([[x, y] for x in (1, 1.001) for y in (1, 1.001)])).min()
    query = write_query(tmp_path / "q.vnnlib", [(1, 1.001)] * 2, 1, f"(assert (<= Y_0 {least - 2e-6:.9f}))")
    assert check_and_verify(query, model, key, workers=1).claim.cause == "rounding"


@pytest.mark.parametrize(("offset", "verdict"), [(0.3, "certified"), (-0.1, "unknown")])
def test_a_region_is_halved_until_no_divisor_may_be_0(tmp_path, key, offset, verdict):
    """The divisor is offset + x - tanh(x) for x >= 0, whose interval on the whole region holds 0."""
    net = build.Net([1, 1])
    divisor = net.Add(net.Sub(net.input, net.Tanh(net.input)), offset)
    model = net.save(tmp_path / "m.onnx", net.Abs(net.Reciprocal(divisor)))
    query = write_query(tmp_path / "q.vnnlib", [(0, 8)], 1, "(assert (<= Y_0 0.1))")
    assert check_and_verify(query, model, key, workers=1).verdict == verdict


def test_a_witness_on_an_edge_is_found_where_the_gradient_is_0(tmp_path, key, monkeypatch):
    """The output leaves 0 only within 0.001 of three faces."""
    monkeypatch.setattr(solver._Solver, "_branch", lambda *_: iter(()))
    model = build.write_mlp(tmp_path / "m.onnx", [([[1, -1, 1, 0]], [-2.999]), ([[1]], [0])])
    query = write_query(tmp_path / "q.vnnlib", [(-1, 1)] * 4, 1, "(assert (>= Y_0 0.0005))")
    assert check_and_verify(query, model, key).verdict == "violated"
