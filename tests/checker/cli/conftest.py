import json
import shutil
from dataclasses import dataclass

import pytest

import reinproof
from reinproof import cli, pytest_plugin
from testkit.projects import SAFETY, Project


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("REINPROOF_KEY", "REINPROOF_TRACEBACK", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, which is also the current one."""
    made = Project(tmp_path / "project")
    monkeypatch.chdir(made.folder)
    return made


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run(capsys):
    """Runs a command in this process, which spares each test the import of torch."""

    def run_command(*arguments):
        capsys.readouterr()
        status = cli.run([str(argument) for argument in arguments])
        return Ran(status, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def issued(tmp_path_factory, keys):
    """A project with a certificate beside each of its specs. Tests copy it before changing anything."""
    made = Project(tmp_path_factory.mktemp("issued"))
    made.write("broken.rlspec", SAFETY.replace("(radius 0.001)", "(radius 0.9)"))
    with reinproof.Checker(key=keys.private, workers=1) as checker:
        verdicts = [
            checker.check(made.folder / f"{name}.rlspec").verdict for name in ("safety", "reward", "broken")
        ]
    assert verdicts == ["certified", "certified", "violated"]
    return made


@pytest.fixture
def baselined(project, issued):
    """The project, with its certificates in baseline/."""
    (project.folder / "baseline").mkdir()
    for name in ("safety", "reward"):
        shutil.copy(issued.folder / f"{name}.cert.json", project.folder / "baseline")
    return project


@pytest.fixture
def run_pytest(capsys, monkeypatch):
    """Runs pytest with our plugin alone, in this process."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run_command(*arguments):
        capsys.readouterr()
        ours = ["-q", "-p", "no:cacheprovider", "--assert=plain", "--capture=sys", "--rlspec-workers=1"]
        status = pytest.main([*ours, *arguments], plugins=[pytest_plugin])
        return Ran(status, *capsys.readouterr())

    return run_command
