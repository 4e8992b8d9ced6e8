"""Each reward example's bound and returns, beside those of the paper's trainers on the same specs."""

import tempfile
from pathlib import Path

import numpy as np

from reinproof import check, keygen
from reinproof_spec.language import read_spec
from reinproof_train import train
from reinproof_verify.certificate import read_certificate
from testkit.folders import EXAMPLES

# A name that is also a spec's stands for the shipped model. The others are trained here.
CONFIGS = (
    "cartpole-l2",
    "cartpole-l2-dqn",
    "cartpole-l2-memory",
    "cartpole-l0",
    "cartpole-l0-dqn",
    "mountaincar-l2",
    "mountaincar-l2-ddpg",
    "freeway-l2",
)


def reward_table(root: Path, workers: int) -> str:
    rows = ["| config | budget | clean return | attacked return | certified bound |", "|-|-|-|-|-|"]
    for name in CONFIGS:
        spec = EXAMPLES / f"{name}.rlspec"
        if not spec.exists():
            spec = train(EXAMPLES / "configs" / f"{name}.toml", out=root / name, workers=workers).spec
        rows.append(reward_row(name, spec, workers))
    return "\n".join(rows)


def reward_row(name: str, spec: Path, workers: int) -> str:
    radius = read_spec(spec).query.radius
    with tempfile.TemporaryDirectory() as folder:
        result = check(spec, key=keygen(Path(folder, "key")).private, out=folder, workers=workers)
        evidence = read_certificate(result.certificate).evidence
    (attacked,) = evidence["attack.returns"][np.isclose(evidence["attack.radii"], radius)]
    figures = (evidence["returns"].mean(), attacked.mean(), result.bound)
    return f"| `{name}` | {radius:g} | {' | '.join(f'{figure:.1f}' for figure in figures)} |"
