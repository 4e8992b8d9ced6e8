"""A walk whose safety tree can be worked out on paper.

The policy steps towards 0 unless it sees itself within 1/2 of it. From 1, stepping outwards needs a
perturbation of 3/2, and 2 is unsafe. So radius 1 is safe, and radius 2 is not.
"""

import numpy as np

from tests.verifier.desk import proof_columns

HOMING = ([[1], [0], [-1]], [-0.5, 0, -0.5])
EDGES = [1, 1, 1, 0, 1, 1, 3, 3, 1, 3, 3, 0, 0, 2, 2, 2, 2, 2, 2, 2, 0]


def walk(
    query="(seeds 0) (radius 1) (search-up-to 3)", *, horizon=3, norm="linf per-step", options="",
    policy='(network q "homing.onnx")', unsafe="(> (abs x) 1.5)", simulator="Line",
):  # fmt: skip
    return f"""(spec-version <1.0>)
        (declare-environment "toy/{simulator}-v0" {options} (declare-state x Real [] "position"))
        (declare-policy {policy} (action argmax))
        (declare-unsafe {unsafe})
        (declare-perturbation observation {norm})
        (certify-safety (horizon {horizon}) {query})"""


def tree_columns(edges=EDGES, merges=(4, 5, 5, 6), radius=1.0, starts=1):
    return proof_columns() | {
        "tree.radius": np.full(starts, radius if edges else -1.0),
        "tree.nodes": np.full(starts, len(edges) // 3, np.uint8),
        "tree.edge": np.array(edges * starts, np.uint8),
        "tree.merge": np.array(merges * starts, np.uint8),
        "exclusion.reason": np.zeros(edges.count(0) * starts, np.uint8),
        "reason.radius": np.array([radius]),
        "reason.proof": np.zeros(1, np.uint8),
        "limit.length": np.zeros(starts, np.uint8),
        "limit.action": np.zeros(0, np.uint8),
        "limit.radius": np.zeros(0),
    }


def attack_columns(radius=2.0, actions=(2, 2), scales=(1, 2), offsets=(-1, -1), starts=1, failure=0):
    return {
        "attack.failure": np.full(starts * (radius >= 0), failure, np.uint8),
        "attack.radius": np.full(starts, radius),
        "attack.length": np.full(starts, len(actions), np.uint8),
        "attack.action": np.array(actions * starts, np.uint8),
        "attack.scale": np.array(scales * starts, np.float64),
        "attack.offset": np.array(offsets * starts, np.float32),
    }


def no_attack(starts=1):
    return attack_columns(-1.0, (), (), (), starts)


def no_tree(starts=1):
    return tree_columns([], (), starts=starts)
