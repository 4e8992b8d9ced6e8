"""Quick commands are quick because of what they do not import. benchmarks/startup.py times them."""

import subprocess
import sys

import pytest

HEAVY = {"torch", "onnx", "onnxruntime", "scipy", "gymnasium", "matplotlib", "cvxpy", "jinja2", "rich"}


def imported_by(*arguments):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", *map(str, arguments)], capture_output=True, text=True
    )
    lines = [line for line in ran.stderr.splitlines() if line.startswith("import time:")]
    return ran, {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["check", "typo.rlspec"], 2)])
def test_help_and_a_spec_error_import_no_numerical_library(project, arguments, status):
    project.write("typo.rlspec", "(spec-version <1.0>)\n(declare-polcy)")
    ran, modules = imported_by("-m", "reinproof", *arguments)
    assert (ran.returncode, "typer" in modules) == (status, True)
    assert not modules & {*HEAVY, "numpy"}


def test_show_imports_nothing_heavy(issued):
    ran, modules = imported_by("-m", "reinproof", "show", issued.folder / "safety.cert.json")
    assert ran.stdout.startswith("NOT VERIFIED")
    assert not modules & HEAVY


def test_verify_never_imports_torch(issued, keys):
    ran, modules = imported_by(
        "-m",
        "reinproof",
        "verify",
        issued.folder / "safety.cert.json",
        "--trust",
        keys.public,
        "--workers",
        1,
    )
    assert (ran.returncode, "onnxruntime" in modules) == (0, True)
    assert not modules & {"torch", "cvxpy"}


def test_the_plugin_costs_other_projects_two_small_modules(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_other():\n"
        "    ours = {name for name in sys.modules if name.startswith(('reinproof', 'numpy', 'typer'))}\n"
        "    assert ours == {'reinproof', 'reinproof.pytest_plugin'}\n"
    )
    ran = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in ran.stdout
