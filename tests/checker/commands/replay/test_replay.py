"""What `replay` exports is held to Gymnasium and to the policies' own formulas."""

import re
import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import reinproof
from reinproof import cli
from testkit.folders import ROOT
from testkit.junction import junction_spec
from testkit.models import Net, write_mlp
from testkit.projects import BALANCING, Project, resign
from tests.checker.median.worlds import Desk
from tests.checker.tasc.worlds import line


def replay(certificate, *out, **options):
    return reinproof.replay(certificate, out, workers=1, **options)


def check(spec, keys, **options):
    return reinproof.check(spec, key=keys.private, workers=1, **options).certificate


@pytest.mark.parametrize(
    ("name", "has_failed"),
    [
        ("pole", lambda end: abs(end["observation"][2]) > 0.09),
        ("early", lambda end: end["terminated"]),
        ("event", lambda end: abs(end["observation"][2]) > 0.1),
        ("spun", lambda end: end["observation"][2] > 1.5),
        ("car", lambda end: end["observation"][0] < 0.5 and len(end["trace"]["actions"]) == 60),
        ("pendulum", lambda end: abs(end["env"].unwrapped.state[0]) > 0.3),
    ],
)
def test_the_manuals_loop_reproduces_the_failure(example, tmp_path, monkeypatch, name, has_failed):
    np.savez(tmp_path / "trace.npz", **replay(example(name)).arrays)
    monkeypatch.chdir(tmp_path)
    [loop] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "debugging.md").read_text(), re.DOTALL)
    exec(loop, end := {})
    end["trace"] = dict(end["trace"])
    assert has_failed(end)
    assert end["reward"] == end["trace"]["rewards"][-1]


def test_the_manual_lists_every_array(example):
    manual = (ROOT / "docs" / "debugging.md").read_text()
    names = {name for kind in ("event", "pushed") for name in replay(example(kind)).arrays}
    assert [name for name in names if f"`{re.sub(r'[.].*', '.NAME', name)}`" not in manual] == []


@pytest.mark.parametrize("name", ["pole", "event"])
def test_the_frames_and_the_noise_give_the_actions_and_the_displaced_ones(example, name):
    trace = replay(example(name)).arrays
    noise = trace.get("noise", 0)
    assert ((trace["perturbed"] + noise) @ BALANCING > 0).tolist() == trace["actions"].tolist()
    assert ((trace["observations"][:-1] + noise) @ BALANCING > 0).tolist() == trace["displaced"].tolist()
    assert trace["changed"].any()
    assert np.abs(trace["perturbed"] - trace["observations"][:-1]).max() <= trace["radius"]


def test_a_run_on_equations_follows_them_with_its_disturbances(example):
    trace = replay(example("pushed")).arrays
    x, v, u, w = trace["state.x"], trace["state.v"], trace["actions"][:, 0], trace["disturbances"][:, 0]
    assert v[1:] == pytest.approx(v[:-1] + 0.1 * (u + w))
    assert abs(x[-1]) > 0.5
    for frames, actions in (("perturbed", "actions"), ("observations", "displaced")):
        expected = np.clip(trace[frames][: len(u)] @ [-1, -1.5], -1, 1)
        assert trace[actions][:, 0] == pytest.approx(expected, abs=1e-3)


def test_the_text_marks_the_changed_steps_and_names_the_sensors(example, capsys):
    assert cli.run(["replay", str(example("pole"))]) == 0
    text, changed = capsys.readouterr().out, replay(example("pole")).arrays["changed"]
    assert text.startswith("NOT VERIFIED")
    assert re.findall(r"step (\d) \* action \d in place of", text) == list(map(str, np.flatnonzero(changed)))
    assert re.search(r"pole angle .*\n.* rad ", text)
    assert "beyond" not in text


def test_a_long_run_is_shortened_and_every_step_is_accounted_for(example):
    replayed = replay(example("car"))
    short, whole = ("\n".join(replayed.lines(all_steps=it)) for it in (False, True))
    skipped = sum(map(int, re.findall(r"\.\.\. (\d+) step", short)))
    assert skipped >= 40
    assert len(re.findall(r"(?m)^step", short)) + skipped == len(re.findall(r"(?m)^step", whole)) == 61
    assert "step 60   the horizon without the goal" in short


def test_an_attack_beyond_the_requirement_is_called_that(example):
    assert "beyond the required 0.001, so it is no violation" in " ".join(replay(example("beyond")).lines())


def test_the_smallest_attack_is_the_default_and_a_seed_chooses_another(example):
    smallest = replay(example("beyond")).counterexample
    [seed] = smallest.other_seeds
    other = replay(example("beyond"), seed=seed).counterexample
    assert smallest.radius == reinproof.show(example("beyond")).contents.claim.attack_radius < other.radius
    assert np.array_equal(other.observations[0], gymnasium.make("CartPole-v1").reset(seed=seed)[0])


@pytest.mark.parametrize(
    ("name", "seed", "message"),
    [
        ("unbroken", None, "no counterexample to replay. Its verdict is certified"),
        ("plant", None, "no counterexample to replay"),
        ("pole", 7, r"no counterexample from seed 7, only from \[0, 1\]"),
        ("event", 7, "no episode of its sample begins at seed 7"),
        ("car", 7, "leave out --seed"),
    ],
)
def test_what_is_not_there_is_a_clear_error(example, name, seed, message):
    with pytest.raises(reinproof.InputError, match=f"{name}.cert.json: .*{message}"):
        replay(example(name), seed=seed)


@pytest.mark.parametrize("name", ["pole", "event"])
def test_a_run_that_does_not_fail_here_is_not_shown_as_a_failure(example, keys, tmp_path, name):
    def loosen(statement):
        predicate = statement["predicate"]
        key = next(key for key, value in predicate.items() if "(spec-version" in str(value))
        predicate[key] = re.sub(r"S\[2\]\) [\d.]+", "S[2]) 9", predicate[key])

    shutil.copytree(example(name).parent / "models", tmp_path / "models")
    resign(copy := tmp_path / shutil.copy(example(name), tmp_path), keys.private, loosen)
    with pytest.raises(reinproof.RunError, match="does not replay here"):
        replay(copy)


def test_a_frame_is_rounded_to_the_networks_input(tmp_path, keys):
    """The network steps right once it sees a whole number above 1.5."""
    net = Net([1, 1], np.int32)
    net.save(tmp_path / "q.onnx", net.dense(net.Cast(net.input, to=1), [[0], [0], [1]], [-9, 1.5, 0]))
    (spec := tmp_path / "walk.rlspec").write_text(f"""(spec-version <1.0>) {line(wall=0.5)}
        (declare-policy (network q "q.onnx") (action argmax))
        (declare-perturbation observation linf per-step)
        (certify-safety (horizon 1) (seeds 0) (radius 2.4))""")
    trace = replay(check(spec, keys)).arrays
    assert [trace[name].ravel().tolist() for name in ("perturbed", "actions", "displaced")] == [[2], [2], [1]]


def test_joint_actions_are_in_the_environments_own_space(tmp_path, keys):
    write_mlp(tmp_path / "q.onnx", [(np.zeros((5, 2)), [0, 0, 1, 0, 1])])
    question = """(declare-unsafe (>= step 2)) (declare-perturbation observation linf per-step)
        (certify-safety (horizon 2) (seeds 0) (radius 0))"""
    spec = tmp_path / "q.rlspec"
    spec.write_text(junction_spec('(network q "q.onnx") (action argmax)', question, does="multi"))
    trace, space = (
        replay(check(spec, keys)).arrays,
        gymnasium.make("toy/Junction-v0", does="multi").action_space,
    )
    assert (
        trace["actions"].tolist()
        == trace["displaced"].tolist()
        == [(space.start + np.array([2, 1])).tolist()] * 2
    )


def test_a_median_policys_displaced_action_is_its_usual_one(tmp_path, keys):
    desk = Desk(tmp_path, keys)
    desk.see(1)
    desk.move_above(1)
    replayed = replay(check(desk.spec(query="(radius 1.2)"), keys))
    assert (replayed.arrays["actions"][-1], replayed.arrays["displaced"][-1]) == (2, 1)
    assert "most usual" in " ".join(replayed.lines())


def test_a_start_that_is_unsafe_has_no_steps(tmp_path, keys):
    project = Project(tmp_path)
    spec = project.write("s.rlspec", (tmp_path / "safety.rlspec").read_text().replace("0.09", "0.04"))
    replayed = replay(check(spec, keys), tmp_path / "t.npz")
    assert replayed.arrays["actions"].shape == (0,)
    assert "step 0   an unsafe state" in replayed.lines()
    assert len(replayed.files) == 2


def test_an_image_is_summarised(example):
    replayed, picture = replay(example("pole")), np.zeros((7, 20, 30), np.uint8)
    replayed.counterexample = replace(
        replayed.counterexample, sensors=(), observations=picture, perturbed=picture[1:] + np.eye(20, 30) * 3
    )
    text = "\n".join(replayed.lines())
    assert text.count("20 x 30 values, from 0 to 0") == 7
    assert text.count("20 values moved, by at most 3") == 6


def test_a_witness_satisfies_its_query(tmp_path, keys):
    project = Project(tmp_path)
    certificate = check(project.folder / "sat.vnnlib", keys, networks=tmp_path / "sum.onnx")
    replayed = replay(certificate, tmp_path / "w.npz")
    with np.load(tmp_path / "w.npz") as witness:
        assert witness["inputs"].sum() == pytest.approx(witness["outputs"][0])
        assert witness["outputs"][0] >= 1
        assert f"Y_0 = {witness['outputs'][0]}" in replayed.lines()
    with pytest.raises(reinproof.InputError, match="no simulator to draw"):
        replay(certificate, tmp_path / "w.gif")
