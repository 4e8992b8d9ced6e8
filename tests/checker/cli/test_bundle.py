"""`bundle`, and the commands that read what it writes."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium
import onnx
import pytest

import reinproof
from testkit.projects import BALANCING, SAFETY, WEAKENED, Project

POLE = """import pathlib
from gymnasium.envs.classic_control import CartPoleEnv
from .constants import GRAVITY

class Pole(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.gravity = GRAVITY
        self.masscart = float((pathlib.Path(__file__).parent / "mass.txt").read_text())
"""
REGISTER = "import gymnasium\ngymnasium.register('Own-v0', 'plant.pole:Pole', max_episode_steps=20)\n"
OWN = ["own.cert.json", "--import", "plant", "--include", "plant/mass.txt"]


def names_in(case):
    return zipfile.ZipFile(case).namelist()


@pytest.fixture
def alone(tmp_path, monkeypatch):
    """Moves to an auditor's folder, which holds only the bundle."""

    def move(case="case.zip"):
        (folder := tmp_path / "auditor").mkdir()
        shutil.copy(case, folder)
        shutil.rmtree(Path.cwd())
        monkeypatch.chdir(folder)

    return move


@pytest.fixture(scope="module")
def own_project(tmp_path_factory, keys):
    made = Project(tmp_path_factory.mktemp("own"))
    files = {"__init__.py": REGISTER, "pole.py": POLE, "constants.py": "GRAVITY = 9.0", "mass.txt": "1.1"}
    for name, text in (files | {"notes.py": "", "secret.txt": ""}).items():
        made.write(f"plant/{name}", text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(made.folder)
        spec = made.write("own.rlspec", SAFETY.replace("CartPole-v1", "Own-v0"))
        assert reinproof.check(spec, key=keys.private, imports=["plant"], workers=1).verdict == "certified"
    return made


@pytest.fixture
def own(project, own_project):
    shutil.copytree(own_project.folder, project.folder, dirs_exist_ok=True)
    return project


def test_every_reader_takes_a_bundle_and_speaks_of_it_by_name(run, project, issued, keys, alone):
    made = run("bundle", *sorted(issued.folder.glob("*.cert.json")), "-o", "case.zip")
    assert made.status == 0, made.err
    assert len(names_in("case.zip")) == 4
    assert all(name in made.out for name in names_in("case.zip"))
    alone()
    names, one = [f"case.zip/{name}.cert.json" for name in ("broken", "reward", "safety")], ["--workers", 1]
    verified = run("verify", "case.zip", "--trust", keys.public, "--json", *one)
    assert [(it["certificate"], it["valid"]) for it in verified.objects] == [(name, True) for name in names]
    assert verified.status == 1
    assert "case.zip/models/" in verified.objects[0]["answers"]["subject"]["detail"]
    assert [it["certificate"] for it in run("show", "case.zip", "--json").objects] == names
    assert run("report", names[2], "--trust", keys.public, *one).status == 0
    assert "safety.cert.json" in Path("report.html").read_text()
    assert "/reinproof-" not in Path("report.html").read_text() + verified.out
    assert run("export-vnnlib", names[2], "--sample", 1, *one).status == 0
    assert run("replay", names[0]).status == 0
    assert names[1] in run("replay", "case.zip").err


def test_namesakes_external_weights_and_references_all_verify(project, keys, alone):
    text = SAFETY.replace("(declare-unsafe", '(declare-reference "agent.npz")\n(declare-unsafe')
    for name, gains in (("one", BALANCING), ("two", WEAKENED)):
        other = Project(project.folder / name)
        other.set_policy(gains)
        model = other.folder / "models" / "policy.onnx"
        onnx.save(onnx.load(model), model, save_as_external_data=True, location="w.bin", size_threshold=0)
        env = gymnasium.make("CartPole-v1", max_episode_steps=10)
        reinproof.record(lambda seen, gains=gains: int(seen @ gains > 0), env, other.folder / "agent.npz")
        reinproof.check(other.write("safety.rlspec", text), key=keys.private, workers=1)
    made = reinproof.bundle(["one/safety.cert.json", "two/safety.cert.json"], "case.zip")
    assert sorted(it.role for it in made.files) == ["certificate"] * 2 + ["model"] * 4 + ["reference"] * 2
    alone()
    with reinproof.Auditor(trust=keys.public, workers=1) as auditor:
        audits = {it.certificate.name: it.valid for it in auditor.verify_all("case.zip")}
    assert audits == {"safety.cert.json": True, "safety-2.cert.json": True}


def test_the_bytes_depend_on_the_contents_alone_and_a_failure_loses_nothing(run, baselined, issued):
    words = ["baseline/safety.cert.json", "baseline/reward.cert.json"]
    assert "no model in baseline" in run("bundle", *words).err
    assert run("bundle", *words, "--spec", "safety.rlspec", "--spec", "reward.rlspec").status == 0
    first = Path("case.zip").read_bytes()
    os.utime("models/policy.onnx", (10**9, 10**9))
    assert run("bundle", *words[::-1], words[0], "--network", "models/policy.onnx").status == 0
    assert Path("case.zip").read_bytes() == first
    baselined.set_policy(WEAKENED)
    assert "not the certified model" in run("bundle", words[0], "--spec", "safety.rlspec").err
    assert Path("case.zip").read_bytes() == first


def test_a_checkpoint_is_not_overwritten_and_is_no_bundle(run, project, issued, keys):
    with zipfile.ZipFile("agent.zip", "w") as archive:
        archive.writestr("policy.pth", "weights")
    assert run("bundle", issued.folder / "safety.cert.json", "-o", "agent.zip").status == 2
    assert names_in("agent.zip") == ["policy.pth"]
    for words in (["verify", "--trust", keys.public], ["show"], ["report"]):
        assert run(*words, "agent.zip").status == 2


def test_a_key_inside_a_bundle_is_not_trusted(run, project, issued, keys):
    reinproof.bundle(issued.folder / "safety.cert.json", "case.zip")
    with zipfile.ZipFile("case.zip", "a") as archive:
        archive.write(keys.public, "team.key.pub")
    assert run("verify", "case.zip").status == 2
    assert run("verify", "case.zip", "--trust", "case.zip/team.key.pub").status == 2
    assert run("verify", "case.zip", "--trust", reinproof.keygen("other.key").public).status == 1


def test_a_simulator_travels_and_runs_only_when_it_is_named(run, own, keys, alone):
    made = run("bundle", *OWN)
    assert made.status == 0, made.err
    assert made.out.endswith("--import plant/__init__.py\n")
    expected = ["plant/__init__.py", "plant/constants.py", "plant/mass.txt", "plant/pole.py"]
    assert [name for name in names_in("case.zip") if name.startswith("plant")] == expected
    alone()
    with zipfile.ZipFile("case.zip", "a") as archive:
        for library in ("scipy", "ale_py", "sitecustomize"):
            archive.writestr(f"{library}.py", "open('ran', 'w')")
    words = ["case.zip", "--trust", str(keys.public)]
    refused = run("verify", *words, "--workers", 1)
    assert refused.status == 2
    assert "plant/pole.py" in refused.err
    assert "add --import plant/__init__.py\n" in refused.err
    words += ["--import", "plant/__init__.py"]
    assert run("verify", *words, "--workers", 1).status == 0
    ran = subprocess.run([sys.executable, "-m", "reinproof_verify", *words], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.splitlines()[0]) == (0, "valid, certified  case.zip/own.cert.json")
    assert os.listdir() == ["case.zip"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("words", "changes", "cause"),
    [
        (OWN[:1], {}, "name the module that registers it with --import"),
        (OWN[:3], {}, "Add data with --include"),
        (OWN, {"pole.py": POLE.replace("(__file__).parent", "('plant')")}, "relative to __file__"),
        (OWN, {"constants.py": "GRAVITY = 9.5"}, "not the simulator's code that it was made with"),
        ([*OWN, "--include", "plant"], {}, "one by one"),
        ([*OWN, "--import", "absent.py"], {}, "no such Python file"),
    ],
)
def test_a_simulator_that_an_auditor_could_not_replay_is_refused(run, own, words, changes, cause):
    for name, text in changes.items():
        own.write(f"plant/{name}", text)
    ran = run("bundle", *words)
    assert (ran.status, cause in ran.err, Path("case.zip").exists()) == (2, True, False), ran.err


def test_a_private_key_never_goes_in_whatever_its_name(run, own, keys):
    shutil.copy(keys.private, "plant/mass.csv")
    ran = run("bundle", *OWN, "--include", "plant/mass.csv")
    assert (ran.status, "private key" in ran.err, Path("case.zip").exists()) == (2, True, False)


def test_a_single_file_in_another_folder_brings_its_helper_but_no_librarys_namesake(run, own, keys, alone):
    own.write("sims/constants.py", "GRAVITY = 9.0")
    own.write("sims/gymnasium.py", "raise SystemExit")
    own.write("sims/mass.txt", "1.1")
    own.write(
        "sims/my_sim.py", POLE.replace(".constants", "constants") + REGISTER.replace("plant.pole", "my_sim")
    )
    assert (
        run("check", "own.rlspec", "--import", "sims/my_sim.py", "--key", keys.private, "--workers", 1).status
        == 0
    )
    assert (
        run("bundle", "own.cert.json", "--import", "sims/my_sim.py", "--include", "sims/mass.txt").status == 0
    )
    assert [it for it in names_in("case.zip") if "/" not in it] == [
        "constants.py",
        "mass.txt",
        "my_sim.py",
        "own.cert.json",
    ]
    alone()
    assert reinproof.verify("case.zip", keys.public, imports=["my_sim.py"], workers=1).valid
