"""Small specs of every kind, most of which hold a counterexample, for the tests of `replay` and `report`."""

import re
from functools import cache

import reinproof
from testkit.models import write_mlp
from testkit.projects import REWARD, SAFETY, Project

PLANT = """(spec-version <1.0>)
(declare-dynamics (declare-state x Real []) (declare-state v Real []) (declare-action u Real [] -1 1)
  (declare-disturbance w Real [] -0.01 0.01) (starts (and (>= x 0.2) (<= x 0.3) (== v 0)))
  (next x (+ x (* 0.1 v))) (next v (+ v (* 0.1 (+ u w)))) (observe x v))
(declare-policy (network p "damper.onnx") (action continuous))
(declare-unsafe (> (abs x) 0.5))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 30) (all-starts) (radius 0.02))
"""
CAR = """(spec-version <1.0>)
(declare-environment "MountainCar-v0" (declare-state S Real [2] "state"))
(declare-policy (network q "car.onnx") (action argmax))
(declare-goal (>= S[0] 0.5))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 60) (all-starts) (radius 0.005))
"""
PENDULUM = """(spec-version <1.0>)
(declare-environment "Pendulum-v1" (declare-state S Real [2] "state"))
(declare-policy (network q "pendulum.onnx") (action continuous))
(declare-unsafe (> (abs S[0]) 0.3))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 30) (all-starts (and (<= (abs S[0]) 0.15) (<= (abs S[1]) 0.3))) (radius 0.3))
"""
EVENT = REWARD.replace('"CartPole-v1"', '"CartPole-v1" (declare-state S Real [4] "state")').replace(
    "(return-range 0 60)", "(return (never (> (abs S[2]) 0.1)))"
)
SPECS = {
    "beyond": SAFETY,
    "pole": SAFETY.replace("(radius 0.001)", "(radius 0.9)"),
    "unbroken": SAFETY.replace("(search-up-to 1)", ""),
    "early": SAFETY.replace("0.09", "1")
    .replace("(horizon 6) (seeds 0 1)", "(horizon 11) (seeds 0)")
    .replace("(radius 0.001) (search-up-to 1)", "(radius [1, 0, 1, 2])"),
    "return": REWARD,
    "event": EVENT.replace("(at-least 10)", "(at-least 0.5)"),
    "plant": PLANT,
    "pushed": PLANT.replace("(radius 0.02)", "(radius 0.4)"),
    "spun": re.sub(
        r"\(certify-safety.*", "(certify-safety (horizon 4) (seeds 0) (radius 1))", PENDULUM
    ).replace("(> (abs S[0]) 0.3)", "(> S[1] 1.5)"),
    "car": CAR,
    "pendulum": PENDULUM,
}


@cache
def _project(folder):
    project = Project(folder)
    write_mlp(folder / "damper.onnx", [([[-1.0, -1.5]], [0.0])])
    write_mlp(folder / "car.onnx", [([[0, -1.0], [0, 0], [0, 1.0]], [0, -1.0, 0])])
    write_mlp(folder / "pendulum.onnx", [([[0, -10.0, -2.0]], [0.0])])
    return project


@cache
def certificate_of(name, folder, private_key):
    """Checks each spec once."""
    spec = _project(folder).write(f"{name}.rlspec", SPECS[name])
    return reinproof.check(spec, key=private_key, workers=1).certificate
