"""`init` on Stable-Baselines3 checkpoints, held against the library's own `predict` and wrappers."""

import base64
import json
import pickle
import re
import sys
import types
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.envs.registration import EnvSpec
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import reinproof
import tests.checker.commands.authoring.sb3_worlds  # noqa: F401
from reinproof.commands.authoring import initialising, questions
from reinproof.commands.authoring.sb3.checkpoint import load_checkpoint, load_statistics
from reinproof.commands.authoring.sb3.export import export_actor
from tests.checker.commands.authoring.sb3_agents import SmallCnn, differences, enliven

SMALL_CNN = {"features_extractor_class": SmallCnn}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def one_noise_level(monkeypatch):
    """`assert_same_policy` takes the noise out again, so `init` need not play episodes to choose it."""
    monkeypatch.setattr(questions, "_NOISE_SHARES", questions._NOISE_SHARES[:1])


def stack(env):
    return VecFrameStack(env, 2)


def normalise(env):
    is_dict = isinstance(env.observation_space, gymnasium.spaces.Dict)
    return VecNormalize(env, clip_obs=1.5, norm_obs_keys=["speed"] if is_dict else None)


class Trained:
    """An agent saved as agent.zip, with the options that its user would give `init`."""

    def __init__(self, algorithm, kind, wrappers=(), policy=None, **settings):
        self.env_id = f"draws/{kind}-v0"
        env = DummyVecEnv([lambda: gymnasium.make(self.env_id)])
        for wrapper in wrappers:
            env = wrapper(env)
        family = {"Keys": "MultiInput", "Camera": "MultiInput", "Image": "Cnn"}.get(kind, "Mlp")
        settings |= {"buffer_size": 1} if algorithm in (DQN, QRDQN, SAC, TD3, DDPG, TQC) else {}
        name = f"{family}{'Lstm' * (algorithm is RecurrentPPO)}Policy"
        self.model = algorithm(
            name, env, seed=0, policy_kwargs={"net_arch": [8], **(policy or {})}, **settings
        )
        enliven(self.model)
        self.model.save("agent.zip")
        self.options = {"frame_stack": 2} if stack in wrappers else {}
        if statistics := self.model.get_vec_normalize_env():
            statistics.training = False
            statistics.save("stats.pkl")
            self.options["stats"] = "stats.pkl"

    def init(self, **options):
        return reinproof.write_starter_spec("agent.zip", self.env_id, **self.options | options)


def assert_same_policy(spec, model, wrapped, env_id):
    findings = reinproof.lint(spec).findings
    assert [it.level for it in findings if it.topic == "reference"] == ["ok"]
    # A reward spec adds noise, which is no part of the agent.
    (bare := spec.with_name("bare.rlspec")).write_text(
        re.sub(r"noise [^)\n]+\)", "noise 1e-30)", spec.read_text())
    )
    theirs, ours = differences(bare, model, wrapped, gymnasium.make(env_id))
    assert np.ptp(theirs, axis=0).min() > 0.1
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3)
    assert not [it for it in findings if it.level == "error"]


CASES = {
    "ppo": (PPO, "Vector"),
    "ppo-clipped": (PPO, "Torque"),
    "ppo-squashed-gsde": (PPO, "Torque", (), {"squash_output": True}, {"use_sde": True}),
    "a2c-own-extractor": (A2C, "SmallImage", (), {**SMALL_CNN, "share_features_extractor": False}),
    "trpo": (TRPO, "Vector"),
    "dqn": (DQN, "Table"),
    "qr-dqn": (QRDQN, "Vector", (), {"n_quantiles": 4}),
    "sac": (SAC, "Torque"),
    "sac-gsde": (SAC, "Torque", (), {}, {"use_sde": True}),
    "tqc": (TQC, "Torque"),
    "td3": (TD3, "Torque"),
    "ddpg": (DDPG, "Torque"),
    "maskable": (MaskablePPO, "Vector"),
    "maskable-dials": (MaskablePPO, "Dials"),
    "maskable-switches": (MaskablePPO, "Switches"),
    "recurrent": (RecurrentPPO, "Vector", (), {"lstm_hidden_size": 4, "n_lstm_layers": 2}),
    "multi-discrete": (PPO, "Dials"),
    "multi-binary": (PPO, "Switches"),
    "discrete-observation": (DQN, "Cell"),
    "multi-discrete-observation": (PPO, "Cells"),
    "normalised-then-stacked": (PPO, "Table", (normalise, stack)),
    "stacked-then-normalised": (SAC, "Torque", (stack, normalise)),
    "stacked-on-the-first-axis": (DQN, "Table", (lambda env: VecFrameStack(env, 2, "first"),)),
    "stacked-rgb": (DQN, "SmallImage", (stack,), SMALL_CNN),
    "stacked-channels-first": (PPO, "ChannelsFirst", (stack,), SMALL_CNN),
    "rgb-cnn-policy": (PPO, "Image", (), {"features_extractor_kwargs": {"features_dim": 8}}),
    "dict": (PPO, "Keys", (normalise,)),
    "dict-of-images": (
        DQN,
        "Camera",
        (normalise, stack),
        {"features_extractor_kwargs": {"cnn_output_dim": 8}},
    ),
}
SLOW = ("rgb-cnn-policy", "dict-of-images")


@pytest.mark.parametrize("name", [pytest.param(it, marks=[pytest.mark.slow] * (it in SLOW)) for it in CASES])
@pytest.mark.usefixtures("one_noise_level")
def test_init_alone_gives_the_policy_that_predict_runs(name):
    agent = Trained(*CASES[name][:4], **dict(*CASES[name][4:]))
    spec = agent.init(**{"frame_stack": 2} if "stacked" in name else {})
    algorithm = type(agent.model).__name__.replace("QRDQN", "QR-DQN")
    assert f"as {algorithm}'s predict" in spec.read_text()
    assert_same_policy(spec, agent.model, agent.model.get_env(), agent.env_id)


@pytest.mark.parametrize(
    ("name", "env_id", "algorithm"),
    [
        ("dqn_cartpole", "CartPole-v1", DQN),
        ("ppo_cartpole", "CartPole-v1", PPO),
        ("ppo_mountaincar", "MountainCar-v0", PPO),
        ("sac_pendulum", "Pendulum-v1", SAC),
        pytest.param("ppo_lunarlander", "LunarLander-v3", PPO, marks=pytest.mark.slow),
        pytest.param("ppo_hopper", "Hopper-v5", PPO, marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("one_noise_level")
def test_published_checkpoints(real_data, name, env_id, algorithm):
    checkpoint, stats = (real_data / "sb3" / f"{name}.{it}" for it in ("zip", "vecnormalize.pkl"))
    remarks, wrapped = [], DummyVecEnv([lambda: gymnasium.make(env_id)])
    if stats.exists():
        with pytest.raises(reinproof.InputError, match=f"--stats {re.escape(str(stats))}"):
            reinproof.write_starter_spec(checkpoint, env_id)
        statistics = load_statistics(stats)
        statistics.set_venv(wrapped)
        wrapped = statistics
    spec = reinproof.write_starter_spec(
        checkpoint, env_id, stats=stats if stats.exists() else None, announce=remarks.append
    )
    assert not remarks
    assert "gym" not in sys.modules
    assert_same_policy(spec, loaded_by_the_library(algorithm, checkpoint, wrapped), wrapped, env_id)


def loaded_by_the_library(algorithm, checkpoint, env):
    """With its own way round objects that no longer unpickle."""
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    schedules = dict.fromkeys(["learning_rate", "lr_schedule", "clip_range", "exploration_schedule"], 0.0)
    return algorithm.load(checkpoint, custom_objects=spaces | schedules | {"train_freq": 1, "buffer_size": 1})


@pytest.mark.parametrize(
    ("case", "right", "wrong", "cause"),
    [
        (
            "stacked-rgb",
            r"\(transpose \[2, 0, 1\]\)",
            "(reshape [3, 7, 8])",
            r"\(transpose \[2, 0, 1\]\) in place",
        ),
        ("normalised-then-stacked", "pad zeros", "pad first", r"the padding. Write \(pad zeros\)"),
        (
            "normalised-then-stacked",
            r"\(along -1\)\)",
            ") (reshape [2, 6])",
            r"frames are joined.*\(along -1\)",
        ),
        ("normalised-then-stacked", r"(?s)\(normalize\n.*?\)", "", "normalises its observations"),
        ("maskable", r" \(mask action_masks\)", "", "the agent masks its actions"),
        ("td3", "action rescaled", "action continuous", r"Write \(action rescaled\)"),
    ],
)
def test_the_reference_catches_a_broken_stage(keys, case, right, wrong, cause):
    spec = Trained(*CASES[case]).init()
    broken, count = re.subn(right, wrong, spec.read_text())
    assert count == 1
    spec.write_text(broken)
    with pytest.raises(reinproof.InputError, match=rf"(?s)episode \d+ \(seed \d+\), step \d+.*{cause}"):
        reinproof.check(spec, key=keys.private)
    assert not spec.with_suffix(".cert.json").exists()


@pytest.mark.parametrize(
    ("wrappers", "options", "words"),
    [
        (
            (stack,),
            {"frame_stack": 1},
            r"observes \[6\], but draws/Vector-v0 gives \[3\].*pass --frame-stack 2",
        ),
        ((stack,), {"frame_stack": 3}, "pass --frame-stack 2"),
        ((), {"frame_stack": 2}, "trained without --frame-stack"),
        ((), {"stats": "agent.zip"}, "cannot open it as a file from VecNormalize.save"),
        ((), {"stats": "gone.pkl"}, "gone.pkl: cannot read it"),
        ((), {"stages": ["(scale 2)"]}, "are for an ONNX file"),
        ((), {"out": "agent.onnx"}, "--out names the spec"),
    ],
)
def test_a_refusal_says_what_to_pass_and_leaves_nothing(tmp_path, wrappers, options, words):
    with pytest.raises(reinproof.InputError, match=words):
        Trained(PPO, "Vector", wrappers).init(**options)
    assert [file.name for file in tmp_path.iterdir()] == ["agent.zip"]


@pytest.mark.parametrize(
    ("kind", "words"), [("Torque", "it acts in Discrete"), ("Image", "--option KEY=VALUE")]
)
def test_another_simulator_is_refused(kind, words):
    Trained(PPO, "Vector")
    with pytest.raises(reinproof.InputError, match=words):
        reinproof.write_starter_spec("agent.zip", f"draws/{kind}-v0")


def test_a_recurrent_export_carries_the_state_that_predict_does():
    model = Trained(*CASES["recurrent"]).model
    session = onnxruntime.InferenceSession(export_actor(load_checkpoint(Path("agent.zip"))))
    state, (hidden, cell) = None, np.zeros((2, 2, 1, 4), np.float32)
    for observation in np.random.default_rng(0).uniform(1, 5, (10, 1, 3)).astype(np.float32):
        action, state = model.predict(observation, state, deterministic=True)
        scores, hidden, cell = session.run(None, {"observation": observation, "hidden": hidden, "cell": cell})
        np.testing.assert_allclose([hidden, cell], state, atol=1e-5)
        assert scores.argmax() == action


@pytest.mark.parametrize("question", ["safety", "reward"])
def test_a_recurrent_agent_reaches_a_verified_certificate(keys, question):
    sizes = {"net_arch": [8], "lstm_hidden_size": 4}
    model = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", seed=0, policy_kwargs=sizes)
    enliven(model)
    model.save("agent.zip")
    spec = reinproof.write_starter_spec("agent.zip", "CartPole-v1", question=question)
    text = spec.read_text().replace("(horizon 10)", "(horizon 4)")
    spec.write_text(re.sub(r"\(episodes \S+\)", "(episodes 100)", text))
    result = reinproof.check(spec, key=keys.private, workers=1)
    assert result.radius > 0 if question == "safety" else result.bound > 0
    assert reinproof.verify(result.certificate, [keys.public], workers=1).valid


def test_an_agent_behind_other_wrappers_works_once_they_are_registered(tmp_path, monkeypatch):
    def make():
        return gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 2)

    monkeypatch.setitem(
        gymnasium.registry, "draws/Stacked-v0", EnvSpec("draws/Stacked-v0", make, max_episode_steps=20)
    )
    agent = Trained(PPO, "Stacked")
    with pytest.raises(reinproof.InputError, match="register the wrapped environment"):
        reinproof.write_starter_spec("agent.zip", "CartPole-v1")
    assert_same_policy(agent.init(), agent.model, agent.model.get_env(), agent.env_id)


def test_missing_statistics_are_an_error_where_the_checkpoint_shows_them(tmp_path):
    agent = Trained(PPO, "Vector", (normalise,), n_steps=4, batch_size=4, n_epochs=1)
    agent.model.learn(4).save("agent.zip")
    with pytest.raises(
        reinproof.InputError, match=r"trained behind VecNormalize.*--stats stats.pkl.*--no-stats"
    ):
        agent.init(stats=None)
    assert "(normalize" not in agent.init(stats=False).read_text()


def test_signs_of_missing_statistics_are_announced(tmp_path):
    agent, remarks = Trained(DQN, "Vector", (normalise,)), []
    agent.model.ep_info_buffer = [{"r": 12.0, "l": 12}]
    agent.model.save("agent.zip")
    (tmp_path / "stats.pkl").write_text("never opened")
    agent.init(stats=None, announce=remarks.append)
    assert [it.partition(" If ")[0] for it in remarks] == [
        "stats.pkl lies beside the checkpoint, and was not opened.",
        "The agent's mean return is 0 here, and was 12 in training.",
    ]


@pytest.mark.parametrize("name", ["agent.onnx", "agent.npz", "agent.rlspec"])
def test_no_file_is_replaced_even_if_it_appears_meanwhile(tmp_path, monkeypatch, name):
    def intrude(*_):
        (tmp_path / name).write_text("mine")
        return 1

    monkeypatch.setattr(initialising, "compared_steps", intrude)
    agent = Trained(PPO, "Vector")
    for _ in range(2):
        with pytest.raises(reinproof.InputError, match=f"{name}: this file exists"):
            agent.init()
    assert {file.name for file in tmp_path.iterdir()} == {"agent.zip", name}
    assert (tmp_path / name).read_text() == "mine"


def test_spaces_that_gym_pickled_load_without_it(tmp_path):
    model, path = Trained(PPO, "Vector").model, tmp_path / "old.zip"
    old_box = type("Box", (), {"__module__": "gym.spaces.box"})
    saved = old_box()
    vars(saved).update(
        low=np.float32([1] * 3), high=np.float32([5] * 3), dtype=np.dtype(np.float32), shape=(3,)
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in ("gym", "gym.spaces", "gym.spaces.box"):
            patch.setitem(sys.modules, name, types.SimpleNamespace(Box=old_box))
        pickled = base64.b64encode(pickle.dumps(saved)).decode()
    with zipfile.ZipFile("agent.zip") as new, zipfile.ZipFile(path, "w") as old:
        stale = {"observation_space": {":serialized:": pickled}, "lr_schedule": {":serialized:": "AAAA"}}
        old.writestr("data", json.dumps(json.loads(new.read("data")) | stale))
        old.writestr("policy.pth", new.read("policy.pth"))
    assert load_checkpoint(path).policy.observation_space == model.observation_space


def test_no_other_command_opens_a_checkpoint(tmp_path):
    spec = Trained(PPO, "Vector").init()
    spec.write_text(spec.read_text().replace("agent.onnx", "agent.zip"))
    assert "not an ONNX model" in reinproof.lint(spec).findings[0].message
