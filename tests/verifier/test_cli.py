"""`reinproof-verify` answers as `reinproof verify` does, in one process and without the checker."""

import json
import os
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from reinproof_spec.numerics import pinned_variables
from testkit.folders import ROOT
from tests.spec.simulators import toy
from tests.verifier.forge import KEY, payload_of, sign, with_claim

EXAMPLES = ROOT / "certificates" / "examples"
TRUST = ["--trust", EXAMPLES / "examples.pub"]
QUERY = EXAMPLES / "highway-action.cert.json"

# Imported with --import, so that it runs inside the command.
WATCHER = """
import atexit, json, os, sys

print("noise from a user's module")
started = []
STARTS = ("os.fork", "os.posix_spawn", "subprocess.Popen")
sys.addaudithook(lambda event, details: event in STARTS and started.append(repr(details[:2])))

@atexit.register
def report():
    with open("seen.json", "w") as file:
        json.dump({"modules": list(sys.modules), "started": started, "environment": dict(os.environ)}, file)
"""


def run(*words, module="reinproof_verify", **options):
    command = [sys.executable, "-m", *module.split(), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_stored_examples_verify_in_one_pinned_process_without_the_checker(tmp_path):
    (tmp_path / "watcher.py").write_text(WATCHER)
    certificates = [QUERY, EXAMPLES / "cartpole-l2.cert.json", EXAMPLES / "highway-median.cert.json"]
    unpinned = os.environ | {
        "OPENBLAS_CORETYPE": "Nehalem",
        "SDL_VIDEODRIVER": "dummy",
        "PYTHONWARNINGS": "ignore",
    }
    ran = run(*certificates, *TRUST, "--json", "--import", "watcher.py", cwd=tmp_path, env=unpinned)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    audits = map(json.loads, ran.stdout.splitlines())
    assert [(each["valid"], each["verdict"]) for each in audits] == [(True, "certified")] * len(certificates)
    assert "noise from a user's module" in ran.stderr

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert {name: seen["environment"].get(name, "") for name in pinned_variables()} == pinned_variables()
    packages = {name.partition(".")[0] for name in seen["modules"]}
    assert {"onnxruntime", "highway_env"} <= packages
    assert not packages & {"reinproof", "reinproof_train", "torch", "cvxpy", "ray", "typer"}
    # Libraries ask the system about itself, with uname and the like.
    assert not [each for each in seen["started"] if "python" in each or each == "()"]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ([QUERY, *TRUST], 0),
        ([QUERY, *TRUST, "missing\x1b[2J.json"], 2),
        ([QUERY], 2),
        ([QUERY, *TRUST, "--sample", 0], 2),
        ([QUERY, *TRUST, "--spec", ROOT / "specs" / "examples" / "cartpole-l2.rlspec"], 1),
        ([EXAMPLES / "cartpole-l2.cert.json", *TRUST, "--sample", 3], 3),
    ],
)
def test_it_prints_and_exits_as_the_checkers_command_does(words, status):
    alone, pooled = run(*words), run(*words, "--workers", 1, module="reinproof verify")
    assert (alone.returncode, alone.stdout, alone.stderr) == (status, pooled.stdout, pooled.stderr)
    assert pooled.returncode == status
    assert "\x1b" not in alone.stdout + alone.stderr


def test_an_imported_simulator_is_replayed_and_a_forgery_fails(desk, safe, tmp_path):
    key = tmp_path / "key.pub"
    key.write_bytes(KEY.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    honest = sign(payload_of(safe), tmp_path / "honest.json")
    forged = sign(payload_of(with_claim(safe, radius=1.25)), tmp_path / "forged.json")
    words = ["--trust", key, "--network", desk.folder / "homing.onnx", "--import", toy.__name__, "--json"]
    ran = run(honest, forged, *words, cwd=ROOT)
    assert [json.loads(line)["valid"] for line in ran.stdout.splitlines()] == [True, False], ran.stderr
    assert ran.returncode == 1


def test_a_module_that_exits_is_an_error_and_no_proof(tmp_path):
    (tmp_path / "quitter.py").write_text("raise SystemExit(0)")
    ran = run(QUERY, *TRUST, "--import", "quitter.py", cwd=tmp_path)
    assert (ran.returncode, "cannot import quitter.py" in ran.stderr) == (2, True)
