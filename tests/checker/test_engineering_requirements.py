"""An engineer's requirements on stock simulators, and their violations in a plain Gymnasium loop."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import reinproof
from testkit.models import Net, write_mlp


def write_lander(path):
    """Leans toward the pad, and fires the main engine when it sinks too fast for its height."""
    x, y, vx, vy, angle, spin, left, right = np.eye(8)
    lean = 0.5 * x + vx  # limited to 0.4 either way, by the first two neurons
    turn, lift = -0.5 * angle - spin, -0.5 * y - 0.9 * vy
    hidden = [lean, lean, x, -x, turn, -turn, lift, -lift, left + right], [0.4, -0.4, *[0] * 7]
    steer = np.array([0.5, -0.5, 0, 0, 1, -1, 0, 0, 0])
    scores = [[0] * 8 + [0.3], steer, [0, 0, 0.3, 0.3, 0, 0, 1, -1, 0], -steer]
    return write_mlp(path, [hidden, (scores, [0.05, -0.2, 0, 0.2])])


def write_pendulum(path):
    """Pumps energy until it has that of the upright rest, and near the top balances instead."""
    net = Net([1, 3])
    speed = net.dense(net.input, [[0, 0, 1]], [0.01])
    lacking = net.Sub(net.dense(net.input, [[-15, 0, 0]], [15.5]), net.Mul(net.Mul(speed, speed), 0.5))
    pump = net.Mul(net.Tanh(net.Mul(net.Mul(speed, lacking), 2.0)), 2.0)
    balance = net.dense(net.input, [[0, -12, -2.5]], [0])
    near_top = net.Sigmoid(net.dense(net.input, [[60, 0, 0]], [-60 * 0.85]))
    return net.save(path, net.Add(pump, net.Mul(near_top, net.Sub(balance, pump))))


@pytest.fixture(params=["ours", "zoo"])
def model(request, tmp_path):
    def find(write, name):
        if request.param == "ours":
            return write(tmp_path / "policy.onnx")
        return request.getfixturevalue("real_data") / "policies" / name

    return find


def check(folder, keys, text):
    (path := folder / "case.rlspec").write_text(f"(spec-version <1.0>) {text}")
    result = reinproof.check(path, key=keys.private, workers=1)
    assert reinproof.verify(result.certificate, keys.public, workers=1, spec=path).valid
    return result


def reproduce(result, network, decide):
    """A loop with none of our code, which adds the exported errors to its own observations."""
    file = result.certificate.with_name("trace.npz")
    reinproof.replay(result.certificate, file, spec=result.spec, workers=1)
    trace, session = np.load(file), onnxruntime.InferenceSession(network)
    errors = trace["perturbed"] - trace["observations"][:-1]
    env = gymnasium.make(str(trace["env_id"]))
    observation, _ = env.reset(seed=int(trace["seed"]))
    for error, noise in zip(errors, trace.get("noise", 0 * errors), strict=True):
        shown = (observation + error + noise).astype(np.float32)[None]
        observation, *_ = env.step(decide(session.run(None, {session.get_inputs()[0].name: shown})[0][0]))
    return env.unwrapped, errors


SIGMAS = np.array([0.02, 0.02, 0.03, 0.03, 0.02, 0.03, 0, 0])  # the legs' switches are exact


def lander(network, sigmas, episodes):
    """On top of its noise, each sensor may have a worst-case error."""
    pytest.importorskip("Box2D")
    return f"""(declare-environment "LunarLander-v3" (declare-state crashed Bool [] "game_over"))
        (declare-policy (gaussian-noise {sigmas.tolist()})
          (network pi "{network}") (action argmax))
        (declare-perturbation observation linf per-step)
        (certify-reward (horizon 300) (return (never crashed)) (radius {(sigmas / 200).tolist()})
          (episodes {episodes}) (confidence 0.95) (at-least 0.7))"""


def pendulum(network):
    action = "rescaled" if "zoo" in network.name else "continuous"
    return f"""(declare-environment "Pendulum-v1" (declare-state O Real [3] "observation"))
        (declare-policy (network pi "{network}") (action {action}))"""


FALLEN = "(and (>= step 100) (< O[0] 0.8776))"  # more than 0.5 rad from upright


@pytest.mark.slow
def test_a_lander_never_crashes_under_each_sensors_noise_and_error(tmp_path, keys, model):
    result = check(tmp_path, keys, lander(model(write_lander, "zoo_ppo_lunarlander.onnx"), SIGMAS, 40))
    assert result.verdict == "certified"
    assert "angle: 0.0001 rad" in result.summary


@pytest.mark.slow
def test_a_landers_crash_is_reproduced(tmp_path, keys, model):
    network, sigmas = model(write_lander, "zoo_ppo_lunarlander.onnx"), 50 * SIGMAS
    result = check(tmp_path, keys, lander(network, sigmas, 20))
    assert result.verdict == "violated"
    env, used = reproduce(result, network, np.argmax)
    assert env.game_over
    assert (np.abs(used) <= sigmas / 200).all()


def test_a_pendulum_is_upright_from_step_100_on(tmp_path, keys, model):
    query = f"(horizon 200) (return (never {FALLEN})) (episodes 500) (confidence 0.99) (at-least 0.98)"
    text = f"{pendulum(model(write_pendulum, 'zoo_sac_pendulum.onnx'))} (certify-reward {query})"
    assert check(tmp_path, keys, text).verdict == "certified"


def test_a_pendulums_fall_is_reproduced(tmp_path, keys, model):
    network, errors = model(write_pendulum, "zoo_sac_pendulum.onnx"), [0.3, 0.3, 0]
    question = f"""(declare-unsafe {FALLEN}) (declare-perturbation observation linf per-step)
        (certify-safety (horizon 150) (seeds 0) (radius {errors}))"""
    result = check(tmp_path, keys, pendulum(network) + question)
    assert result.verdict == "violated"
    assert "with no attack" not in result.summary
    is_rescaled = "zoo" in network.name
    env, used = reproduce(result, network, lambda output: np.clip(output * (1 + is_rescaled), -2, 2))
    assert len(used) >= 100
    assert np.cos(env.state[0]) < 0.8776
    assert (np.abs(used) <= errors).all()
