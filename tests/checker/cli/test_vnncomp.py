"""What VNN-COMP's harness and the standard's callers read, parsed here as they parse it."""

import csv
import gzip
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import reinproof
from reinproof import cli
from reinproof.cli import standard_solver
from reinproof.commands import checking
from reinproof.commands.solving.capabilities import CAPABILITIES
from reinproof_spec.language import parse_spec
from reinproof_spec.models.lowering import RULES
from testkit.folders import ROOT
from testkit.models import Net, load
from testkit.projects import query, write_linear_model

NARROW = query(1.2).replace("<= X_0 1", "<= X_0 0.3").replace(">= X_0 0", ">= X_0 0.2999")
VERSION_2 = """(vnnlib-version <2.0>)
(declare-network f (declare-input A float32 [1, 2]) (declare-output B float32 [1, 1]))
(assert (and (== A[0, 0] 0.1) (== A[0, 1] 2))) (assert (>= B[0, 0] 1))"""


@pytest.fixture
def solver(project, capsys):
    def run_solver(*arguments):
        capsys.readouterr()
        status = cli.run(list(arguments), standard_solver.app)
        out, err = capsys.readouterr()
        return status, out.splitlines(), err

    project.write("two.vnnlib", VERSION_2)
    return run_solver


def pairs_of(counterexample):
    """The scorer drops the outer parentheses, and takes a name and a number from before each other `)`."""
    text = counterexample.replace("\n", " ").strip()
    assert text[0] + text[-1] == "()"
    parts = [part.strip() for part in text[1:-1].split(")") if part.strip()]
    return {name: float(number) for name, number in (part.removeprefix("(").split(" ") for part in parts)}


def answers(folder):
    return {path.stem: path.read_text().split("\n")[0] for path in Path(folder).glob("*.result")}


def test_a_benchmark_gives_the_competitions_files(project, run, keys):
    bench = project.write("acas/1.0/narrow.vnnlib", NARROW).parent
    (bench / "sum.onnx.gz").write_bytes(gzip.compress((project.folder / "sum.onnx").read_bytes()))
    write_linear_model(bench / "half.onnx", [[0.5, 0.5]])
    rows = ["sum.onnx,narrow.vnnlib,60", "gone.onnx,narrow.vnnlib,60", "sum.onnx,../../safety.rlspec,60"]
    project.write("acas/1.0/i.csv", "\n".join([*rows, "sum.onnx,odd.vnnlib", "half.onnx,narrow.vnnlib,60"]))
    ran = run("vnncomp", "acas/1.0/i.csv", "--out", "out", "--key", keys.private, "--workers", 1, "--json")
    expected = ["sat", "error", "error", "error", "unsat"]
    assert (ran.status, [it["answer"] for it in ran.objects]) == (2, expected)
    assert all(cause in ran.err for cause in ("gone.onnx: cannot read", "not a VNN-LIB query", "i.csv:4: "))
    names = ["sum_narrow", "gone_narrow", "sum_safety", "sum_odd", "half_narrow"]
    assert answers("out") == dict(zip(names, expected, strict=True))
    table = list(csv.reader(Path("out/results.csv").read_text().splitlines()))
    assert table[0][:3] == ["acas", "acas/1.0/sum.onnx", "acas/1.0/narrow.vnnlib"]
    assert [row[4] for row in table] == expected and all(float(row[3]) + float(row[5]) >= 0 for row in table)

    text = Path("out/sum_narrow.counterexample").read_text()
    assert Path("out/sum_narrow.result").read_text() == f"sat\n{text}"
    values = pairs_of(text)
    x = np.array([[values["X_0"], values["X_1"]]], np.float32)
    assert list(values) == ["X_0", "X_1", "Y_0"] and x[0].tolist() == [values["X_0"], values["X_1"]]
    y = onnxruntime.InferenceSession("sum.onnx").run(None, {"input": x})[0].item()
    assert 0.2999 <= values["X_0"] <= 0.3 and 0 <= values["X_1"] <= 1 and y == values["Y_0"] >= 1.2
    for name, model in (("sum", "sum.onnx.gz"), ("half", "half.onnx")):
        assert reinproof.verify(f"out/{name}_narrow.cert.json", keys.public, networks=bench / model).valid


@pytest.mark.parametrize(
    ("rows", "options", "left"),
    [
        ("", [], {}),
        ("sum.onnx,unsat.vnnlib,60", ["--workers", 0], {}),
        ("sum.onnx,unsat.vnnlib,60", ["--key", "missing.key"], {}),
        ("sum.onnx,unsat.vnnlib,never", [], {"sum_unsat": "error"}),
    ],
)
def test_no_earlier_answer_survives_a_failed_run(project, run, rows, options, left):
    project.write("i.csv", "sum.onnx,unsat.vnnlib,60\nsum.onnx,sat.vnnlib,60")
    project.write("vnncomp-results/notes.result", "mine")
    assert run("vnncomp", "i.csv", "--workers", 1).status == 1
    project.write("i.csv", rows)
    assert run("vnncomp", "i.csv", *options).status == 2
    assert answers("vnncomp-results") == {"notes": "mine", **left}
    assert not list(Path("vnncomp-results").glob("*.counterexample"))
    assert Path("vnncomp-results/results.csv").exists() == bool(left)
    assert not any(Path(f"vnncomp-results/{name}.cert.json").exists() for name in left)


def test_another_table_is_not_overwritten(project, run):
    project.write("results.csv", "sum.onnx,unsat.vnnlib,60")
    assert "is not a table of results" in run("vnncomp", "results.csv", "--out", ".").err
    assert Path("results.csv").read_text() == "sum.onnx,unsat.vnnlib,60"


def test_each_row_has_its_own_timeout(project, monkeypatch):
    allowed, start_run = [], checking.Checker.start_run
    monkeypatch.setattr(
        checking.Checker, "start_run", lambda it, limit: allowed.append(limit) or start_run(it, limit)
    )
    project.write("i.csv", "sum.onnx,unsat.vnnlib,1e-9\nsum.onnx,unsat.vnnlib,900")
    rows = list(reinproof.run_instances("i.csv", timeout=100, workers=1))
    assert [(it.name, it.solution.answer) for it in rows] == [
        ("sum_unsat", "timeout"),
        ("sum_unsat-2", "unsat"),
    ]
    assert allowed == [1e-9, 100]


def test_time_that_ends_while_reading_is_a_timeout(solver, monkeypatch):
    def read_for_ever(path):
        while True:
            time.sleep(0.01)

    monkeypatch.setattr("reinproof.commands.watchdog.GRACE_SECONDS", 0)
    monkeypatch.setattr(checking, "read_spec", read_for_ever)
    said = solver("verify", "unsat.vnnlib", "--network", "sum.onnx", "--timeout", "0.1", "--result", "r")
    assert said[:2] == (0, ["timed-out"]) and Path("r").read_text() == "timeout\n"


def test_the_solver_prints_its_answer_and_the_assignment(solver, tmp_path):
    assert solver("verify", "unsat.vnnlib", "--network", "any=sum.onnx", "--timeout", "60")[:2] == (
        0,
        ["unsat"],
    )
    tenth = np.float32(0.1)
    assignment = ["A float32 [1,2]", repr(float(tenth)), "2.0", "B float32 [1,1]", repr(float(tenth + 2))]
    assert solver("verify", "two.vnnlib", "--network", "f=sum.onnx")[:2] == (0, ["sat", *assignment])
    assert not list(tmp_path.rglob("*.cert.json")) and not (tmp_path / "config").exists()
    said = solver(
        "verify",
        "two.vnnlib",
        "--network",
        "[('f', 'sum.onnx')]",
        "--result",
        "r",
        "--certificate",
        "c.cert.json",
    )
    assert said[:2] == (0, ["sat"]) and Path("r").read_text().splitlines() == ["sat", *assignment]
    assert reinproof.show("c.cert.json").contents.claim.verdict == "violated"


def test_an_assignment_is_serialised_and_an_earlier_one_removed(solver, project):
    arguments = "verify", "two.vnnlib", "--network", "f=sum.onnx", "--serialise-assignments", "found"
    assert solver(*arguments)[:2] == (0, ["sat"])
    inputs, outputs = (onnx.numpy_helper.to_array(onnx.load_tensor(f"found/{it}.pb")) for it in "AB")
    assert inputs.dtype == np.float32 and (inputs == np.float32([[0.1, 2]])).all() and outputs.shape == (1, 1)
    project.write("two.vnnlib", VERSION_2.replace("0] 1))", "0] 5))"))
    assert solver(*arguments)[:2] == (0, ["unsat"]) and not list(Path("found").iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "names no model"),
        (["--network", "g=sum.onnx"], "no network named 'g'"),
        (["--network", "f=sum.onnx", "--network", "g=sum.onnx"], "no network named 'g'"),
        (["--network", "f=double.onnx"], "has type float64, not float32"),
        (["--network", "f=sum.onnx", "--timeout", "soon"], "--timeout"),
        (["--network", "f=sum.onnx", "--certificate", "sum.onnx"], "must end in .cert.json"),
    ],
)
def test_an_error_goes_to_stderr_and_replaces_an_earlier_result(solver, project, options, cause):
    net = Net([1, 2], np.float64)
    net.save(project.folder / "double.onnx", net.MatMul(net.input, net.weight([[1], [1]], np.float64)))
    project.write("r", "unsat\n")
    status, out, err = solver("verify", "two.vnnlib", *options, "--result", "r")
    assert (status, out, Path("r").read_text()) == (2, [], "error\n") and cause in err


def test_the_name_the_version_and_every_capability(solver, project):
    assert solver("--name")[:2] == (0, ["reinproof"])
    assert re.fullmatch(r"\d+\.\d+\.\d+", *solver("--version")[1])
    said = {name: solver("supports", name)[1] for name in CAPABILITIES}
    assert all(said.values()) and all(f"`{name}`" in (ROOT / "docs/vnncomp.md").read_text() for name in said)
    assert set(RULES) < set(said["--onnx-operators"])
    assert all(map(onnx.defs.has, said["--onnx-operators"]))
    for opset in said["--onnx-opset-versions"]:
        net = Net([1, 2], opset=int(opset))
        assert load(net.save(project.folder / "net.onnx", net.Relu(net.input))).has_graph
    assert solver("supports", "--everything")[:2] == (2, [])


@pytest.mark.parametrize(
    ("theory", "old", "new"),
    [
        ("H", "(declare-output", '(declare-hidden H float32 [1] "h") (declare-output'),
        ("MIO", "(declare-output", "(declare-input C float32 [1]) (declare-output"),
        (
            "MNET",
            "(assert",
            "(declare-network g (declare-input C real [1]) (declare-output D real [1])) (assert",
        ),
        ("MNC", "B[0, 0] 1", "B[0, 0] A[0, 0]"),
        ("LIN", "B[0, 0] 1", "(+ A[0, 0] A[0, 1]) 1"),
    ],
)
def test_a_theory_that_the_reader_refuses_is_not_claimed(theory, old, new):
    with pytest.raises(reinproof.InputError, match="not supported"):
        parse_spec(VERSION_2.replace(old, new, 1), "a")
    assert not any(theory in answer() for name, answer in CAPABILITIES.items() if name.endswith("theories"))


def test_the_harness_script_passes_its_arguments_on(tmp_path):
    """On a copy, beside a stand-in for the solver that shows its arguments and fails."""
    script, stand_in = tmp_path / "a/b/c/run_instance.sh", tmp_path / ".venv/bin/reinproof-vnnlib"
    original = ROOT / "docs/examples/vnncomp/run_instance.sh"
    for path, text in ((script, original.read_text()), (stand_in, '#!/bin/sh\nprintf "%s\\n" "$@"; exit 9')):
        path.parent.mkdir(parents=True)
        path.write_text(text)
        path.chmod(0o755)
    (tmp_path / "out.txt").write_text("unsat\n")
    words = ["v1", "acas", "a b.onnx", "p.vnnlib", "out.txt", "116"]
    ran = subprocess.run([script, *words], cwd=tmp_path, capture_output=True, text=True)
    expected = [
        "verify",
        "--network",
        "a b.onnx",
        "--result",
        "out.txt",
        "--timeout",
        "116",
        "--",
        "p.vnnlib",
    ]
    assert (ran.returncode, ran.stdout.splitlines()) == (9, expected)
    assert (tmp_path / "out.txt").read_text() == "error\n" and os.access(original, os.X_OK)
