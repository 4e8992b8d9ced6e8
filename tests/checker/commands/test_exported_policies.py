"""Other people's exports, which were once misread or refused."""

import shutil

import pytest

import reinproof
from reinproof_spec.errors import InputError

IMAGE = ("(network", "(transpose [2, 0, 1]) (network")
ONES = ('"policy.onnx"', '"policy.onnx" (input "allowed" (constant 1))')
LINEAR = ("policy.onnx", "linear.onnx")


@pytest.fixture
def check(real_data, tmp_path, keys):
    def check(name, *edits):
        folder = shutil.copytree(
            real_data / "faults" / name, tmp_path / name, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        folder.chmod(0o700)
        text = (folder / "q.rlspec").read_text()
        for old, new in edits:
            text = text.replace(old, new)
        world = folder / "world.py"
        if world.exists():  # each needs an id of its own
            world.write_text(world.read_text().replace("Crossing-v0", f"{name}-v0"))
            text, world = (
                text.replace("Crossing-v0", f"{name}-v0"),
                world.rename(folder / f"{name.replace('-', '_')}.py"),
            )
        (folder / "q.rlspec").write_text(text)
        options = {"workers": 1, "imports": [world] if world.exists() else []}
        result = reinproof.check(folder / "q.rlspec", key=keys.private, **options)
        assert reinproof.verify(result.certificate, [keys.public], **options).valid
        return result

    return check


@pytest.mark.parametrize(
    ("name", "hint", "edit"),
    [
        ("channels-last-image", r"\(transpose \[2, 0, 1\]\)", IMAGE),
        ("frames-on-last-axis", r"\(along -1\)", ("(history 2)", "(history 2 (pad first) (along -1))")),
        ("frames-zero-padded", r"\(history 2 \(pad zeros\)\)", ("(history 2)", "(history 2 (pad zeros))")),
    ],
)
def test_a_layout_is_asked_for_and_then_shows_the_violation(check, name, hint, edit):
    with pytest.raises(InputError, match=hint):
        check(name)
    result = check(name, edit)
    assert (result.verdict, result.attack_radius) == ("violated", 0)


@pytest.mark.parametrize(("name", "edits"), [("action-mask-input", [ONES]), ("single-probability", [])])
def test_it_gets_what_the_plain_model_gets(check, name, edits):
    assert check(name, *edits).claim == check(name, LINEAR).claim


@pytest.mark.parametrize(
    ("name", "hint"),
    [("action-mask-input", r'\(input "allowed" \(constant 1\)\)'), ("mean-and-log-std", r"\(slice 0 1\)")],
)
def test_a_refusal_shows_the_missing_line(check, name, hint):
    with pytest.raises(InputError, match=hint):
        check(name)


def test_a_discrete_observation_gets_a_reward_certificate(check):
    assert check("discrete-observation").verdict == "certified"


def test_a_mean_is_sliced_from_its_log_std(check):
    assert check("mean-and-log-std", ("(action", "(slice 0 1) (action")).verdict == "certified"


def test_a_model_with_an_input_for_each_key_is_the_flat_one(real_data, tmp_path, keys):
    def bound(model):
        spec = tmp_path / "q.rlspec"
        spec.write_text(f"""(spec-version <1.0>) (declare-environment "parking-v0")
            (declare-policy (gaussian-noise 0.1)
              (network q "{real_data}/faults/dict-observation/{model}") (action continuous))
            (declare-perturbation observation l2 per-episode)
            (certify-reward (horizon 2) (return-range -9 0) (episodes 12)
              (confidence 0.5) (radius 0.01) (at-least -8))""")
        return reinproof.check(spec, key=keys.private, workers=1).bound

    assert bound("policy.onnx") == bound("flat.onnx") > -8


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_a_q_network_on_an_index_can_be_bounded(real_data, tmp_path, keys, exporter):
    spec = tmp_path / "q.rlspec"
    spec.write_text(f"""(spec-version <1.0>)
        (declare-environment "FrozenLake-v1" (option "is_slippery" false) (discrete-observations index)
          (declare-state cell Int [] "s"))
        (declare-policy (network q "{real_data}/exports/dqn_frozenlake_qnet.{exporter}.onnx") (action argmax))
        (declare-unsafe (== cell 15)) (declare-perturbation observation linf per-step clipped)
        (certify-safety (horizon 1) (seeds 0) (radius 1))""")
    result = reinproof.check(spec, key=keys.private, workers=1)
    assert result.verdict == "certified"
    assert reinproof.verify(result.certificate, [keys.public], spec=spec, workers=1).valid
