"""The verifier's own distribution: built with no network, and run with only what it declares."""

import ast
import email
import json
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest

import reinproof
from testkit.folders import ROOT

FULL, ALONE = (
    tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "certificates")
)
PACKAGES = (ROOT / "specs" / "reinproof_spec", ROOT / "certificates" / "reinproof_verify")
EXAMPLES = ROOT / "certificates" / "examples"
ABSENT = ["reinproof", "reinproof_train", "torch", "cvxpy", "matplotlib", "typer", "rich", "jinja2", "PIL"]
ABSENT += ["highway_env", "ale_py", "mujoco", "Box2D", "pygame"]

# As if the wheel were installed, in an environment without the checker or any extra.
SITE = f"""
import os, site, sys
sys.modules.update(dict.fromkeys({ABSENT}))
sys.path[:] = [entry for entry in sys.path if entry not in {[str(it.parent) for it in PACKAGES]}]
site.addsitedir(os.path.dirname(__file__))
"""


def names(requirements):
    return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}


def build(kind, folder, out):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", out]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return next(out.iterdir())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("hatchling")
    return build("wheel", ROOT / "certificates", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def run_alone(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    zipfile.ZipFile(wheel).extractall(folder)
    (folder / "sitecustomize.py").write_text(SITE)

    def run(*words):
        command = [sys.executable, *map(str, words)]
        return subprocess.run(
            command, env={"PYTHONPATH": str(folder)}, cwd=folder, capture_output=True, text=True
        )

    assert str(folder) in run("-c", "import reinproof_spec; print(reinproof_spec.__file__)").stdout
    return run


def test_the_two_distributions_state_the_same_version_and_ranges():
    full, alone = FULL["project"], ALONE["project"]
    assert ALONE["build-system"] == FULL["build-system"]
    for key in ("version", "license", "requires-python"):
        assert alone[key] == full[key]
    assert alone["scripts"].items() <= full["scripts"].items()
    assert set(alone["dependencies"]) <= set(full["dependencies"])
    for extra, requirements in alone["optional-dependencies"].items():
        assert set(requirements) <= set(full["optional-dependencies"].get(extra, full["dependencies"]))


def test_it_declares_all_that_it_imports():
    imported = set()
    for file in (file for package in PACKAGES for file in package.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [it.name for it in node.names]
                )
                imported |= {module.partition(".")[0] for module in modules}
    extras = ALONE["project"]["optional-dependencies"].values()
    declared = names(ALONE["project"]["dependencies"]).union(*map(names, extras))
    owners = packages_distributions()
    for package in imported - sys.stdlib_module_names - {"reinproof", "reinproof_spec", "reinproof_verify"}:
        assert {name.lower().replace("_", "-") for name in owners.get(package, [package])} & declared, package


def test_the_wheel_holds_both_packages_where_the_full_install_has_no_file(wheel):
    archive = zipfile.ZipFile(wheel)
    files = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {
        f"reinproof-verify/{file.relative_to(package.parent)}"
        for package in PACKAGES
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert files == sources | {"reinproof-verify.pth", "reinproof-verify/LICENSE"}
    metadata = email.message_from_bytes(archive.read(next(n for n in archive.namelist() if "METADATA" in n)))
    required = names(line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line)
    assert not required & {"torch", "cvxpy", "matplotlib", "highway-env", "reinproof"}


def test_the_sdist_builds_the_same_wheel(wheel, tmp_path):
    with tarfile.open(build("sdist", ROOT / "certificates", tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    rebuilt = build("wheel", next((tmp_path / "source").iterdir()), tmp_path / "wheel")
    first, second = (
        {it.filename: it.CRC for it in zipfile.ZipFile(each).infolist()} for each in (wheel, rebuilt)
    )
    assert first == second


def test_it_verifies_a_bundle_alone_and_names_the_extra_that_is_missing(run_alone, tmp_path):
    certificates = [
        EXAMPLES / f"{name}.cert.json" for name in ("cartpole-l2", "highway-action", "highway-kinematics")
    ]
    case = reinproof.bundle(certificates, tmp_path / "case.zip").path
    ran = run_alone("-m", "reinproof_verify", case, "--trust", EXAMPLES / "examples.pub", "--json")
    audits = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [audit["valid"] for audit in audits] == [True, True, None], ran.stderr
    assert (ran.returncode, "the highway extra" in audits[2]["message"]) == (2, True)


@pytest.mark.parametrize(
    ("name", "extra"), [("Hopper-v5", "mujoco"), ("LunarLander-v3", "box2d"), ("ALE/Pong-v5", "atari")]
)
def test_each_missing_simulator_names_its_extra(run_alone, name, extra):
    program = f"""
from types import SimpleNamespace
from reinproof_spec.simulators.adapters import adapter_for
adapter_for(SimpleNamespace(id={name!r}, place=None))
"""
    assert f"the {extra} extra" in run_alone("-c", program).stderr.splitlines()[-1]
    assert extra in ALONE["project"]["optional-dependencies"]
