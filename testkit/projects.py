"""Small models and specs, as a user's folder would hold them."""

import base64
import json

import numpy as np

from reinproof.commands.signing import find_signer
from testkit.models import write_mlp

BALANCING = (0.0, 0.3, 3.0, 1.0)  # push toward the side to which the pole is falling
WEAKENED = (0.0, 0.3, 3.0, 0.45)

SAFETY = """(spec-version <1.0>)
(declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
(declare-policy (network q "models/policy.onnx") (action argmax))
(declare-unsafe (> (abs S[2]) 0.09))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 6) (seeds 0 1) (radius 0.001) (search-up-to 1))
"""

REWARD = """(spec-version <1.0>)
(declare-environment "CartPole-v1")
(declare-policy (gaussian-noise 0.2) (network q "models/policy.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 60) (return-range 0 60) (episodes 400) (confidence 0.99)
  (radius 0.1) (at-least 10) (seed 0))
"""


def query(limit):
    """Asks whether y = x0 + x1 can reach `limit` on the unit square: unsat above 2."""
    return f"""(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)
(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= X_1 0)) (assert (<= X_1 1))
(assert (>= Y_0 {limit}))
"""


def write_linear_model(path, weight):
    write_mlp(path, [(weight, np.zeros(len(weight)))])


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.set_policy(BALANCING)
        write_linear_model(folder / "sum.onnx", [[1, 1]])
        self.write("safety.rlspec", SAFETY)
        self.write("reward.rlspec", REWARD)
        self.write("unsat.vnnlib", query(3))
        self.write("sat.vnnlib", query(1))

    def set_policy(self, gains):
        write_linear_model(self.folder / "models" / "policy.onnx", [np.negative(gains), gains])

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path


def resign(path, private_key, alter):
    """Change a certificate's statement, and sign it again."""
    statement = json.loads(base64.b64decode(json.loads(path.read_bytes())["payload"]))
    alter(statement)
    path.write_bytes(find_signer(private_key).sign(json.dumps(statement).encode()))
