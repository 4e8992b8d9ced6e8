"""Hand-made `reach` certificates. The plant is x' = x + u and the policy is u = -x, so x' is the attack."""

import numpy as np

from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.simulators import open_simulator
from reinproof_verify.claim import Claim
from reinproof_verify.reach.trees import CASES, COVERED, END, LEAVE, MERGE, RENEW, STEP
from testkit.equations import WALK, policy_of, spec_text
from testkit.models import write_mlp

KINDS = {"e": END, "c": COVERED, "s": STEP, "r": RENEW, "m": MERGE, "?": CASES, "l": LEAVE}
# The first action moves left and the second right. `toward.onnx` moves toward 0.
HOPS = """(declare-state x Real []) (declare-action u Int [] 0 1)
(starts (and (>= x 0.125) (<= x 0.375))) (next x (+ x (* 0.5 u) -0.25)) (observe x)"""


def write_policies(folder):
    write_mlp(folder / "deadbeat.onnx", [([[-1.0]], [0.0])])
    write_mlp(folder / "toward.onnx", [([[1.0], [-1.0]], [0.0, 0.0])])


def text(radius=0.25, horizon=2, plant=WALK, requirement="(declare-unsafe (> (abs x) 1))", **options):
    model = {"model": "toward.onnx", "action": "argmax"} if " Int " in plant else {"model": "deadbeat.onnx"}
    query = f"(horizon {horizon}) (all-starts) (radius {radius})"
    return spec_text(plant, requirement, query, **model | options)


def loop_of(spec):
    return ClosedLoop.of(spec, policy_of(spec), open_simulator(spec.environment).observation_space)


def proof(
    radius, *trees, pieces=(1,), cells=(), steps=None, basis=((0.25,),), lasting=True, overlap=0, **nodes
):
    """Each tree is a letter for each node. `nodes` may list `actions`, `merges` and `condition`."""
    kinds, size = [KINDS[letter] for letter in "".join(trees)], len(basis)
    return {
        "reach.radius": np.array(radius, "f8"),
        "start.piece": np.array(pieces, "u1"),
        "grid.origin": np.zeros(size),
        "grid.basis": np.array(basis, "f8"),
        "grid.lasting": np.array(lasting),
        "grid.overlap": np.array(overlap, "u1"),
        "cell.index": (np.reshape(cells, (-1, size)) + 32768).astype("u2"),
        "cell.step": np.array([0] * len(cells) if steps is None else steps, "u1"),
        "tree.nodes": np.array(list(map(len, trees)), "u4"),
        "node.kind": np.array(kinds, "u1"),
        "node.actions": np.array(nodes.get("actions", np.zeros((kinds.count(STEP), 0))), "?"),
        "node.merges": np.array(nodes.get("merges", np.zeros((0, 0, 2))), "u2"),
        "node.condition": np.array(nodes.get("condition", []), "u1"),
    } | no_attack(size)


def no_attack(size=1):
    shapes = {"radius": 0, "start": (0, size), "frame": (0, size), "disturbance": (0, 0), "action": (0, 1)}
    return {"attack.failure": np.zeros(0, "u1")} | {f"attack.{k}": np.zeros(v) for k, v in shapes.items()}


def attack(radius, frames, start=0.0, failure=0):
    frames = np.reshape(frames, (-1, 1)).astype("f8")
    return {
        "attack.radius": np.array([radius], "f8"),
        "attack.failure": np.array([failure], "u1"),
        "attack.start": np.array([[start]], "f8"),
        "attack.frame": frames,
        "attack.disturbance": np.zeros((len(frames), 0)),
        "attack.action": -frames,
    }


def certified(desk, spec, evidence):
    return desk.issue(spec, Claim("certified", "reach", float(evidence["reach.radius"])), evidence)
