"""Runs every example of docs/language.md, and holds docs/limits.md to the code."""

import re

import numpy as np
import pytest

import reinproof
from reinproof_spec import limits
from reinproof_spec.language import read_spec
from testkit.folders import ROOT
from testkit.models import write_mlp

DOCS = ROOT / "docs"
EXAMPLES = re.findall(r"```lisp\n(.*?)```", (DOCS / "language.md").read_text(encoding="utf-8"), re.DOTALL)
BALANCE = np.array([[0, 0, 0, 0], [0.1, 0.5, 10, 2]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    (folder / "models").mkdir()
    for name, weight in {
        "pole": BALANCE,
        "pole-two-frames": np.tile(BALANCE, 2),
        "filter": np.eye(4),
    }.items():
        write_mlp(folder / "models" / f"{name}.onnx", [(weight, np.zeros(len(weight)))])
    reinproof.keygen(folder / "key")
    return folder


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_runs(folder, number):
    path = folder / f"{number}.rlspec"
    path.write_text(EXAMPLES[number])
    backend = read_spec(path).backend
    networks = folder / "models" / "pole.onnx" if backend == "network" else {}
    assert reinproof.check(path, key=folder / "key", networks=networks).verdict == "certified"


def test_every_limit_is_documented_with_its_value():
    rows = re.findall(r"\| ([\d,]+) \| `(MAX_\w+)` \|", (DOCS / "limits.md").read_text(encoding="utf-8"))
    documented = {name: int(value.replace(",", "")) for value, name in rows}
    assert documented == {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
