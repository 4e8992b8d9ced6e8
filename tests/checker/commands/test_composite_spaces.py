"""Every command, on one policy with keys of two types, zero padding, joint actions and a mask."""

import gymnasium
import numpy as np
import pytest
from onnx import TensorProto, helper

import reinproof
from reinproof_spec.errors import InputError
from testkit.junction import junction_spec
from testkit.models import Net, random_layers

(WEIGHT, BIAS), *_ = random_layers([6, 5])
WORLD = {"sees": "nested", "does": "multi"}
DECLARED = """(discrete-observations index) (declare-state did Real [2] "did")
    (declare-state legal Bool [5] "action_masks")"""
QUESTION = """(declare-reference "agent.npz") (declare-unsafe (and (== did[0] 1) (== did[1] 1)))
    (declare-perturbation observation linf per-step clipped)
    (certify-safety (horizon 2) (seeds 0 1 2) (search-up-to 9))"""


class Agent:
    """The same policy, written by hand."""

    def __init__(self, env, masks):
        self.env, self.masks = env, masks

    def reset(self):
        self.last = 0, np.zeros(2)

    def __call__(self, observation):
        (old_gear, old), (gear, new) = self.last, (observation[0], observation[1]["x"])
        self.last = gear, new
        scores = WEIGHT @ [old_gear, gear, *old, *new] + BIAS
        scores[~self.env.unwrapped.legal & self.masks] = -np.inf
        return [scores[:3].argmax(), scores[3:].argmax()]


@pytest.fixture
def write(tmp_path):
    net = Net([1, 2], np.int64)
    net.inputs.append(helper.make_tensor_value_info("1.x", TensorProto.FLOAT, [1, 4]))
    joined = net.Concat(net.Cast(net.input, to=TensorProto.FLOAT), "1.x", axis=1)
    net.save(tmp_path / "q.onnx", net.dense(joined, WEIGHT, BIAS))

    def write(action, masks):
        env = gymnasium.make("toy/Junction-v0", **WORLD)
        reinproof.record(Agent(env, masks), env, tmp_path / "agent.npz")
        policy = f'(history 2 (pad zeros) (along -1)) (network q "q.onnx" (input "input" (key "0"))) {action}'
        (tmp_path / "q.rlspec").write_text(junction_spec(policy, QUESTION, declared=DECLARED, **WORLD))
        return tmp_path / "q.rlspec"

    return write


def test_a_masked_policy_is_linted_checked_verified_and_reported(write, keys, tmp_path):
    spec = write("(action argmax (mask legal))", masks=True)
    assert not [it for it in reinproof.lint(spec, workers=1).findings if it.level == "error"]
    result = reinproof.check(spec, key=keys.private, workers=1)
    assert result.reference_steps == 120
    assert result.clean_return > 0
    assert result.attack_radius is not None
    assert reinproof.verify(result.certificate, [keys.public], workers=1).valid
    reinproof.report([result.certificate], out=tmp_path / "report.html", trust=[keys.public], workers=1)
    assert "action [1, 1]" in (tmp_path / "report.html").read_text()


def test_the_reference_misses_the_mask(write, keys):
    with pytest.raises(InputError, match="is not the agent"):
        reinproof.check(write("(action argmax)", masks=True), key=keys.private, workers=1)


def test_an_exported_query_has_a_row_for_each_rival_in_each_head(write, keys, tmp_path):
    result = reinproof.check(write("(action argmax)", masks=False), key=keys.private, workers=1)
    reinproof.export_vnnlib(result.certificate, tmp_path / "queries", workers=1)
    texts = [path.read_text() for path in (tmp_path / "queries").rglob("*.vnnlib")]
    assert {text.count("(assert (<= Y") for text in texts} == {3}
