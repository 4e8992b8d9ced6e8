"""Work on a real two-node Ray cluster, which this test starts on loopback."""

import os
import secrets
import signal
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import reinproof
from reinproof.workers import Workers
from reinproof_spec.errors import InputError, RunError
from testkit.folders import EXAMPLES
from testkit.models import write_mlp
from tests.checker.workers.test_workers import wait_until

pytestmark = pytest.mark.slow

SIMULATOR = """
import os, pathlib, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

FOLDER = pathlib.Path(__file__).parent

class Mine(CartPoleEnv):
    def reset(self, *, seed=None, options=None):
        if seed > 1 and os.getenv("NAME_OF_THE_NODE") == "second" and (FOLDER / "hold").exists():
            (FOLDER / "holding").touch()
            time.sleep(3600)
        return super().reset(seed=seed)

gymnasium.register("Mine-v0", Mine)
"""
SPECS = {
    "reward": """
        (spec-version <1.0>) (declare-environment "Mine-v0")
        (declare-policy (gaussian-noise 0.1) (network q "policy.onnx") (action argmax))
        (declare-perturbation observation l2 per-episode)
        (certify-reward (horizon 20) (return-range 0 20) (episodes 500) (confidence 0.9)
          (radius 0.05) (at-least 5))""",
    "safety": """
        (spec-version <1.0>) (declare-environment "Mine-v0" (declare-state S Real [4] "state"))
        (declare-policy (network q "policy.onnx") (action argmax))
        (declare-unsafe (> (abs S[2]) 0.1)) (declare-perturbation observation linf per-step)
        (certify-safety (horizon 6) (seeds 0 1 2) (radius 0.05))""",
    "reach": (EXAMPLES / "lane-keeping.rlspec").read_text().replace("models/", f"{EXAMPLES}/models/"),
}


@pytest.fixture
def ray(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # short, for the sake of the sockets in it
        monkeypatch.setenv("RAY_TMPDIR", folder)
        # Or 127.0.0.1 would become the outward address.
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        module = pytest.importorskip("ray")
        monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # With the dashboard and usage reports off, this process would still query cloud metadata and report.
        monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        yield module


@pytest.fixture
def cluster(ray, monkeypatch):
    from ray.cluster_utils import Cluster

    node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "include_log_monitor": False}
    quick_to_notice = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    head = {"include_dashboard": False, "no_monitor": True, "_system_config": quick_to_notice}
    monkeypatch.setenv("NAME_OF_THE_NODE", "head")
    nodes = Cluster(initialize_head=True, head_node_args=node | head, shutdown_at_exit=False)
    try:
        monkeypatch.setenv("NAME_OF_THE_NODE", "second")
        nodes.add_node(**node)
        assert nodes.address.startswith("127.0.0.1:")
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


def write_problem(folder):
    (folder / "mine.py").write_text(SIMULATOR)
    write_mlp(folder / "policy.onnx", [([[0, 0, 0, 0], [0.1, 0.3, 3, 1]], [0, 0])])
    for name, text in SPECS.items():
        (folder / f"{name}.rlspec").write_text(text)
    return reinproof.keygen(folder / "key")


def certify(folder, keys, out, names=tuple(SPECS), **options):
    """The specs' certificates. Ed25519 is deterministic, so equal evidence gives equal files."""
    options |= {"key": keys.private, "out": folder / out, "imports": [str(folder / "mine.py")]}
    with reinproof.Checker(**options) as checker:
        results = list(checker.check_all([folder / f"{name}.rlspec" for name in names]))
    assert [(result.error, result.verdict) for result in results] == [(None, "certified")] * len(names)
    return [Path(result.certificate).read_bytes() for result in results]


def test_a_cluster_issues_a_local_runs_certificates_even_if_it_loses_a_node(
    ray, cluster, tmp_path, monkeypatch
):
    keys = write_problem(tmp_path)
    expected = certify(tmp_path, keys, "local", workers=1)

    monkeypatch.setenv("SECRET_OF_THE_DRIVER", "key")
    on_terminate = signal.getsignal(signal.SIGTERM)
    with Workers(ray=cluster.address) as workers:
        assert workers.count == 2
        assert signal.getsignal(signal.SIGTERM) == on_terminate
        assert workers.submit(os.getenv, "SECRET_OF_THE_DRIVER").result() is None
        with pytest.raises(RunError, match="a worker died"):
            workers.submit(os._exit, 1).result()
        assert certify(tmp_path, keys, "whole", ray=cluster.address) == expected

        options = {"ray": cluster.address, "imports": [str(tmp_path / "mine.py")], "trust": keys.public}
        with reinproof.Auditor(networks=tmp_path / "policy.onnx", **options) as auditor:
            issued = [tmp_path / "whole" / f"{name}.cert.json" for name in ("reward", "safety")]
            audits = list(auditor.verify_all([tmp_path / "missing.cert.json", *issued]))
        assert [audit.verdict for audit in audits] == ["error", "certified", "certified"]

        # The simulator now holds the second node in the middle of a work unit, until that node is killed.
        def kill_the_second_node():
            wait_until((tmp_path / "holding").exists)
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

        (tmp_path / "hold").touch()
        with ThreadPoolExecutor() as threads:
            killing = threads.submit(kill_the_second_node)
            assert (
                certify(tmp_path, keys, "damaged", ("reward", "safety"), ray=cluster.address) == expected[:2]
            )
            killing.result()

        hung = workers.submit(time.sleep, 3600)
        wait_until(hung.running)
    assert isinstance(hung.exception(), RunError)
    assert not ray.is_initialized()


def test_a_node_gets_a_copy_of_a_file_that_it_lacks_and_must_have_the_drivers_versions(ray, tmp_path):
    from reinproof.workers.cluster import _Shipment
    from reinproof.workers.user_code import UserCode

    source = tmp_path / "mine.py"
    source.write_text(SIMULATOR)
    shipment = _Shipment.of(UserCode((str(source), "json")))
    source.unlink()
    copy, installed = shipment.unpack().imports
    assert (Path(copy).name, Path(copy).read_text(), installed) == ("mine.py", SIMULATOR, "json")
    shipment.versions["gymnasium"] = "0.1"
    with pytest.raises(RunError, match=r"has gymnasium .*, but the driver has 0\.1"):
        shipment.unpack()


def test_a_bad_address_is_refused_at_once(ray):
    with pytest.raises(InputError, match="HOST:PORT"):
        Workers(ray="local")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(RunError, match="no Ray cluster answers"):
            Workers(ray=f"127.0.0.1:{silent.getsockname()[1]}")
