"""`load_policy` acts as Gymnasium's wrappers and Stable-Baselines3's agents do, from the first step."""

import copy
import warnings

import gymnasium
import numpy as np
import pytest
import torch

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import History
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import DiscreteDecoder
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from testkit.junction import junction_spec

sb3 = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")

QUESTION = """(declare-unsafe (> step 99)) (declare-perturbation observation linf per-step)
    (certify-safety (horizon 1) (seeds 0) (radius 1))"""
Q = '(network q "q.onnx")'


class Logits(torch.nn.Module):
    def __init__(self, policy, keys):
        super().__init__()
        self.policy, self.keys = policy, keys

    def forward(self, *inputs):
        features = self.policy.extract_features(
            dict(zip(self.keys, inputs, strict=True)) if self.keys else inputs[0]
        )
        return self.policy.action_net(self.policy.mlp_extractor.forward_actor(features))


def deployed(folder, agent, policy, declared="", **options):
    """The spec's policy, around the agent's own network."""
    space = agent.observation_space
    sample, keys = agent.policy.obs_to_tensor(space.sample())[0], list(getattr(space, "spaces", ()))
    inputs = tuple(sample.values()) if keys else (sample,)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Logits(agent.policy, keys), inputs, folder / "q.onnx", input_names=keys or ["x"], dynamo=False
        )
    (folder / "q.rlspec").write_text(junction_spec(policy, QUESTION, declared=declared, **options))
    return reinproof.load_policy(folder / "q.rlspec")


def untrained(env, kind="MlpPolicy", algorithm=None):
    """Its scores are scaled up, away from ties."""
    agent = (algorithm or sb3.PPO)(kind, env, seed=0, n_steps=8, batch_size=8, device="cpu")
    agent.policy.action_net.weight.data *= 100
    return agent


def vectorised(**options):
    return vec_env.DummyVecEnv([lambda: gymnasium.make("toy/Junction-v0", **options)])


def assert_same_episodes(agent, stack, policy, masks=False):
    seen = set()
    for seed in range(4):
        stack.seed(seed)
        theirs, ours = stack.reset(), policy.wrap()
        ours.reset(seed=seed)
        for _ in range(11):
            given = {"action_masks": ours.unwrapped.legal} if masks else {}
            expected = agent.predict(theirs, deterministic=True, **given)[0]
            action = ours.step()[4]["action"]
            assert np.array_equal(action, expected[0])
            theirs = stack.step(np.array([action]))[0]
            seen.add(str(action))
    assert len(seen) > 1


@pytest.mark.parametrize(("pad", "theirs"), [("first", "reset"), ("zeros", "zero")])
def test_a_history_is_gymnasiums_frame_stack(pad, theirs):
    env = gymnasium.make("toy/Junction-v0", sees="grid")
    stack = gymnasium.wrappers.FrameStackObservation(copy.deepcopy(env), 3, padding_type=theirs)
    fitted = FittedPolicy.of([History(3, pad=pad)], {}, (2, 2), DiscreteDecoder((2,)))
    policy = Policy(fitted, FreshNoise(), in_float64=False)
    frames = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(4))]
    stacks = [stack.reset(seed=0)[0].copy(), *(stack.step(0)[0].copy() for _ in range(4))]
    for frame, expected in zip(frames, stacks, strict=True):
        assert np.array_equal(policy.outputs(frame[None]).reshape(fitted.output_shape), expected)


@pytest.mark.parametrize(
    ("sees", "kind", "stages"),
    [
        ("grid", "MlpPolicy", "(history 3 (pad zeros) (along -1))"),
        ("image", "MlpPolicy", "(history 3 (pad zeros) (along -1)) (transpose [2, 0, 1])"),
        ("dict", "MultiInputPolicy", "(history 3 (pad zeros) (along -1))"),
    ],
)
def test_stacked_and_transposed_frames(tmp_path, sees, kind, stages):
    agent = untrained(vec_env.VecFrameStack(vectorised(sees=sees, does="three"), 3), kind)
    policy = deployed(tmp_path, agent, f"{stages} {Q} (action argmax)", sees=sees, does="three")
    assert_same_episodes(agent, agent.get_env(), policy)


def test_each_key_has_its_own_preprocessing(tmp_path):
    normalised = vec_env.VecNormalize(
        vectorised(sees="camera", does="three"),
        training=False,
        norm_obs_keys=["speed"],
        clip_obs=2,
        epsilon=0,
    )
    normalised.obs_rms["speed"].mean[:], normalised.obs_rms["speed"].var[:] = [1, -1], [4, 9]
    agent = untrained(normalised, "MultiInputPolicy")
    stages = '(for-key "speed" (normalize [1, -1] [2, 3] 2)) (for-key "image" (transpose [2, 0, 1]))'
    policy = deployed(
        tmp_path,
        agent,
        f"{stages} {Q} (action argmax)",
        "(discrete-observations index)",
        sees="camera",
        does="three",
    )
    assert_same_episodes(agent, agent.get_env(), policy)


@pytest.mark.parametrize(
    ("sees", "does", "action"), [("cell", "multi", "argmax"), ("vector", "binary", "threshold 0")]
)
def test_joint_actions_and_indices(tmp_path, sees, does, action):
    agent = untrained(vectorised(sees=sees, does=does))
    policy = deployed(
        tmp_path, agent, f"{Q} (action {action})", "(discrete-observations index)", sees=sees, does=does
    )
    assert_same_episodes(agent, agent.get_env(), policy)


def test_masks_are_applied_as_maskable_ppo_does(tmp_path):
    agent = untrained(vectorised(does="multi"), algorithm=contrib.MaskablePPO)
    declared = '(declare-state legal Bool [5] "action_masks")'
    policy = deployed(tmp_path, agent, f"{Q} (action argmax (mask legal))", declared, does="multi")
    assert_same_episodes(agent, agent.get_env(), policy, masks=True)

    only = np.array([0, 1, 0, 1, 0], bool)
    assert policy([0, 0], mask=only).tolist() == [1, 0]
    with pytest.raises(InputError, match="pass mask="):
        policy([0, 0])
    masker = pytest.importorskip("sb3_contrib.common.wrappers").ActionMasker(
        gymnasium.make("toy/Junction-v0", does="multi"), lambda _: only
    )
    wrapped = policy.wrap(masker)
    wrapped.reset(seed=0)
    assert [wrapped.step()[4]["action"].tolist() for _ in range(5)] == [[1, 0]] * 5
