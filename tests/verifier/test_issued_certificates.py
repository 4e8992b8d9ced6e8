"""Certificates that the checker issued, which the verifier must accept on any machine."""

import base64
import json
import os
import subprocess
import sys

import jsonschema
import numpy as np
import pytest

import reinproof
from reinproof_verify.certificate import read_certificate
from testkit.models import write_mlp
from tests.verifier.forge import with_claim, with_columns
from tests.verifier.schema import SHIPPED

SPECS = {
    "pictures.rlspec": """(spec-version <1.0>)
        (declare-environment "highway-fast-v0"
          (option "config.vehicles_count" 4)
          (option "config.observation.type" "GrayscaleObservation")
          (option "config.observation.observation_shape" [32, 16])
          (option "config.observation.stack_size" 1)
          (option "config.observation.weights" [0.3, 0.6, 0.1])
          (option "config.observation.scaling" 1.0)
          (declare-state speed Real [] "vehicle.speed"))
        (declare-policy (scale 1/255) (network q "pictures.onnx") (action argmax))
        (declare-unsafe (> speed 26))
        (declare-perturbation observation linf per-step clipped)
        (certify-safety (horizon 2) (seeds 0) (search-up-to 64))""",
    "pendulum.rlspec": """(spec-version <1.0>)
        (declare-environment "Pendulum-v1")
        (declare-policy (gaussian-noise 0.2) (network q "pendulum.onnx") (action rescaled))
        (declare-perturbation observation l2 per-episode)
        (certify-reward (horizon 10) (return-range -170 0) (episodes 60) (confidence 0.99)
          (radius 0.1) (at-least -169))""",
    "splits.vnnlib": "".join(
        f"(declare-const X_{i} Real) (assert (>= X_{i} -1)) (assert (<= X_{i} 1))" for i in range(3)
    )
    + "(declare-const Y_0 Real) (assert (<= Y_0 {limit}))",
}
WIDTHS = {"pictures": (512, 8, 5), "pendulum": (3, 8, 1), "splits": (3, 12, 12, 1)}

AUDIT = """
import sys
from pathlib import Path
from reinproof.workers import Workers
from reinproof_verify import verify
from reinproof_verify.keys import read_public_keys

with Workers(1) as workers:
    for path in sorted(Path().glob("*.cert.json")):
        result = verify(path, read_public_keys(Path("key.pub")), workers=workers)
        print(path.name, result.message or result.valid)
print(sorted({"torch", "cvxpy", "reinproof.conformance", "reinproof.simulators"} & set(sys.modules)))
"""


@pytest.fixture(scope="session")
def issued(desk):
    folder, generator = desk.folder / "issued", np.random.default_rng(3)
    for name, widths in WIDTHS.items():
        layers = [
            (generator.normal(0, shape[1] ** -0.5, shape), generator.normal(0, 0.2, shape[0]))
            for shape in zip(widths[1:], widths, strict=False)
        ]
        write_mlp(folder / f"{name}.onnx", layers)
    model = desk.problem(SPECS["splits.vnnlib"].format(limit=0), folder / "splits.onnx").models["network"]
    limit = model.run(generator.uniform(-1.2, 1.2, (5000, 3)).clip(-1, 1)).min() - 0.02
    key = reinproof.keygen(folder / "key").private
    for name, text in SPECS.items():
        (folder / name).write_text(text.format(limit=limit))
        networks = {"": (folder / name).with_suffix(".onnx")}
        assert (
            reinproof.check(folder / name, key=key, out=folder, networks=networks, workers=1).verdict
            == "certified"
        )
    return folder


def test_they_verify_without_avx512_a_display_or_the_checker(issued):
    elsewhere = {"NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR", "OPENBLAS_CORETYPE": "Nehalem"}
    environment = os.environ | elsewhere | {"SDL_VIDEODRIVER": "dummy"}
    run = subprocess.run(
        [sys.executable, "-c", AUDIT], cwd=issued, env=environment, capture_output=True, text=True
    )
    expected = [f"{name}.cert.json True" for name in sorted(WIDTHS)]
    assert run.stdout.splitlines() == [*expected, "[]"], run.stderr


def test_they_match_the_schema(issued):
    schema = json.loads(SHIPPED.read_text())
    for name in WIDTHS:
        envelope = json.loads((issued / f"{name}.cert.json").read_text())
        statement = json.loads(base64.b64decode(envelope["payload"]))
        validator = jsonschema.Draft202012Validator(schema | {"$ref": "#/$defs/Statement"})
        jsonschema.validate(envelope, schema)
        validator.validate(statement)
        assert not validator.is_valid(statement | {"subject": []})


def test_they_leave_no_room_to_claim_more(desk, issued):
    reward = read_certificate(issued / "pendulum.cert.json")
    desk.rejects(with_claim(reward, bound=reward.claim.bound + 1e-3), "the returns support only")

    safety = read_certificate(issued / "pictures.cert.json")
    radius = np.nextafter(safety.claim.attack_radius, 0).item()
    reasons = np.full_like(safety.evidence["reason.radius"], radius)
    raised = with_columns(
        with_claim(safety, radius=radius), {"tree.radius": [radius], "reason.radius": reasons}
    )
    desk.rejects(raised, "is not excluded at radius")

    query = read_certificate(issued / "splits.cert.json")
    assert len(query.evidence["proof.split_point"])
    desk.rejects(
        with_columns(query, {"proof.split_point": query.evidence["proof.split_point"] + 99}), "does not hold"
    )
