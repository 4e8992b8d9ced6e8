import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Network
from reinproof_train.config import read_config
from testkit.folders import ROOT
from tests.trainers.worlds import pointer_spec, road_spec, train_on, write_config

EXAMPLES = ROOT / "specs" / "examples"
DQN = '[[phase]]\nmethod = "dqn"\nepisodes = 1\n'
MAP = '[[phase]]\nmethod = "map"\n'
SPEC = pointer_spec('(gaussian-noise 1) (network q "q.onnx") (action argmax)')


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "missing required field `phase`"),
        ("phase = []", "phase: expected `array` of length >= 1"),
        ("[[phase]", "not TOML.*line 2"),
        (DQN + "learning_rate = 0.1", r"phase\[0\]: .*`learning_rate`; did you mean `learning-rate`"),
        (DQN + "radius = 1", r"phase\[0\]: .*the keys here are rounds, "),
        (DQN + "learning-rate = nan", r"phase\[0\].learning-rate: expected `float` > 0"),
        (DQN + "rounds = 2.5", r"phase\[0\].rounds: expected `int`"),
        (DQN.replace("dqn", "ppo"), r"phase\[0\].method: invalid value 'ppo'; the methods are search, "),
        (DQN.replace("= 1", "= 0"), r"phase\[0\].episodes: the first phase must play"),
        (DQN + DQN.replace("dqn", "distil"), r"phase\[1\].method: distil cannot follow dqn"),
        (DQN.replace("dqn", "radial") + "radius = 1", "radial needs a state-dqn phase before it"),
        (DQN.replace("dqn", "search"), "network.hidden: search trains a linear policy"),
        ("[network]\nconvolutions = [[8, 3, 1]]\n" + DQN, "network.convolutions: dqn trains a dense network"),
        (
            "[network]\nconvolutions = [[8, 3]]\n" + DQN,
            r"network.convolutions\[0\]: expected `array` of length 3",
        ),
        (MAP, "phase: a game is trained by one map phase, and then by map-distil"),
        (MAP + DQN, "phase: a game is trained by one map phase"),
        (MAP + "rounds = 2\n" + DQN.replace("dqn", "map-distil"), r"phase\[0\]: map takes a width"),
        (MAP + MAP.replace("map", "map-distil"), r"phase\[1\].episodes: the first map-distil must play"),
        ("[network]\nhiden = [1]\n" + DQN, "network: .*did you mean `hidden`"),
        ("[network]\nbands = [[9, 3]]\n" + DQN, r"network.bands\[0\]: a band is"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_cause(tmp_path, config, message):
    with pytest.raises(InputError, match=rf"config\.toml: .*{message}"):
        read_config(write_config(tmp_path, SPEC, config))


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    clean = write_config(tmp_path, SPEC, DQN + "updates = 2000")
    saved = tmp_path / "é.toml"
    saved.write_text(clean.read_text().replace("2000", "2e3  # größer"), "utf-8-sig", newline="\r\n")
    assert read_config(saved) == read_config(clean)


@pytest.mark.parametrize(
    ("spec", "method", "message"),
    [
        (SPEC, "ddpg", r"phase\[0\].method: ddpg needs \(action rescaled\)"),
        (SPEC, "distil", r"task.rlspec:2:\d+: distil drives in highway-v0"),
        (SPEC.replace("q.onnx", "../q.onnx"), "dqn", "at or below the spec's folder"),
        (SPEC.replace("q.onnx", "task.rlspec"), "dqn", "needs an .onnx file of its own"),
        (
            road_spec('(history 2 (pad first)) (network q "q.onnx")'),
            "distil",
            "optional .history K .pad first. with-actions.",
        ),
    ],
    ids=["action", "simulator", "outside", "suffix", "stages"],
)
def test_a_spec_that_the_method_cannot_train_is_refused(trainer_workers, tmp_path, spec, method, message):
    with pytest.raises(InputError, match=message):
        train_on(trainer_workers, tmp_path, spec, DQN.replace("dqn", method))
    assert not (tmp_path / "out").exists()


def test_every_example_has_its_models_and_each_model_its_config():
    needed, trained = set(), set()
    for path in EXAMPLES.glob("*.rlspec"):
        models = {EXAMPLES / stage.file for stage in read_spec(path).policy if isinstance(stage, Network)}
        needed |= models
        if (config := EXAMPLES / "configs" / f"{path.stem}.toml").exists():
            assert read_config(config).spec == f"../{path.name}"
            trained |= models
    assert needed == trained == set(EXAMPLES.glob("models/*"))
    assert sum(path.stat().st_size for path in needed) < 5e6
    assert all((path.parent / read_config(path).spec).is_file() for path in EXAMPLES.glob("configs/*"))
