"""Every file that real exporters and other people's trainers wrote, and what becomes of it."""

import hashlib

import numpy as np
import pytest
import torch

from reinproof import bounds
from reinproof_spec.errors import InputError
from reinproof_spec.graph import evaluate
from reinproof_spec.language.spec import Action
from testkit.models import load
from testkit.policies import controller_of
from tests.spec.models.oracles import output_bounds, runtime_outputs

REFUSED = {
    "dropout_forgot_eval.dynamo": r"'node_native_dropout__1' \(Dropout\).*eval\(\)",
    "ppo_cartpole_trained_stochastic.legacy": r"'/policy/Multinomial'.*deterministic=True",
    "ppo_pendulum_stochastic.legacy": r"'/policy/RandomNormalLike'.*deterministic=True",
    "sac_pendulum_stochastic.legacy": r"'/policy/RandomNormalLike'.*deterministic=True",
}
SEVERAL_PARTS = ["lstm.legacy", "ppo_multidiscrete_doc.legacy", "ppo_multiinput_doc.legacy"]
INDEXED = ["dqn_frozenlake_qnet.dynamo", "dqn_frozenlake_qnet.legacy"]
BOUNDED = """
    batchnorm.legacy ddpg_mountaincar_policy.dynamo ddpg_mountaincar_policy.legacy dqn_cartpole_doc.dynamo
    dqn_cartpole_doc.legacy dqn_cartpole_qnet.dynamo dqn_cartpole_qnet.legacy dqn_cnn_qnet_uint8.dynamo
    dqn_cnn_qnet_uint8.legacy dqn_highway_qnet.dynamo dqn_highway_qnet.legacy dqn_highway_qnet_dynbatch.dynamo
    dqn_highway_qnet_dynbatch.legacy dueling.dynamo dueling.legacy dueling_globalmean_dynbatch.legacy
    layernorm.dynamo layernorm.legacy layernorm_opset13.dynamo obsnorm_elu_softmax.legacy
    ppo_cartpole_trained_doc.legacy ppo_cartpole_trained_doc_novalidate.dynamo
    ppo_cartpole_trained_logits.dynamo ppo_cartpole_trained_logits.legacy
    ppo_cartpole_trained_logits_inline_defaultopset.dynamo ppo_cartpole_trained_logits_unbatched.legacy
    ppo_cnn_doc_float.legacy ppo_pendulum_doc.legacy ppo_pendulum_doc_novalidate.dynamo
    sac_pendulum_doc.legacy sac_pendulum_doc_novalidate.dynamo sac_pendulum_gsde.legacy
    td3_pendulum_actor.dynamo td3_pendulum_actor.legacy
    cogs188_dqn_highway cogs188_ppo_highway zoo_dqn_acrobot zoo_dqn_cartpole zoo_dqn_mountaincar
    zoo_ppo_cartpole zoo_ppo_lunarlander zoo_ppo_mountaincar zoo_sac_mountaincarcont zoo_sac_pendulum
""".split()  # noqa: SIM905
ONE_POLICY = [
    "ppo_cartpole_trained_",
    "dqn_cartpole_",
    "dqn_highway_qnet",
    "dqn_cnn_",
    "dueling.",
    "layernorm",
]


@pytest.fixture
def files(real_data):
    return {path.stem: path for name in ("exports", "policies") for path in (real_data / name).glob("*.onnx")}


def observations(model, count):
    rng = np.random.default_rng(0)
    if model.input_size > 1000:
        return rng.integers(0, 256, (count, model.input_size)).astype(float)
    return rng.normal(size=(count, model.input_size)) / 4


def test_every_file_has_an_outcome(files):
    assert sorted(files) == sorted([*REFUSED, *SEVERAL_PARTS, *INDEXED, *BOUNDED])


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_node_and_the_way_out(files, name):
    with pytest.raises(InputError, match=f"{name}.onnx: node {REFUSED[name]}"):
        load(files[name])


@pytest.mark.parametrize("name", INDEXED)
def test_a_discrete_observation_runs_and_has_a_graph_form(files, name):
    model, states = load(files[name]), np.arange(16)[:, None]
    expected = pytest.approx(runtime_outputs(files[name], states), abs=1e-6)
    assert model.batched and model.run(states) == expected and model.run_precisely(states) == expected
    assert evaluate(model.graph(), states) == expected


@pytest.mark.parametrize("name", BOUNDED)
def test_a_model_runs_in_batches_and_is_bounded_with_its_batch_1_meaning(files, name):
    model = load(files[name])
    inputs = observations(model, 3)
    scores, declared = model.run(inputs), runtime_outputs(files[name], inputs)
    assert model.batched
    assert np.array_equal([model.run_as_exported(row) for row in inputs], declared)
    assert (scores.argmax(1)[:, None] if model.ends_in_argmax else scores) == pytest.approx(
        declared, abs=1e-4
    )
    assert evaluate(model.graph(), inputs) == pytest.approx(scores, abs=1e-4)
    lower, upper = output_bounds(model.graph(), inputs, 0)
    assert ((lower <= scores) & (scores <= upper)).all()
    assert (upper - lower).max() < 0.05 * max(1, np.abs(scores).max())
    on_disk = sorted(files[name].parent.glob(f"{name}.onnx*"))
    assert list(model.files) == [
        (path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in on_disk
    ]


def prover(model):
    """Says whether CROWN proves, within a radius, that the best action beats the runner-up."""
    stages = [model.network, Action("argmax")]
    controller = controller_of(stages, {"net": model}, model.input_shape, model.output_size)
    network, center = bounds.Network.from_graph(controller.graph), torch.tensor(observations(model, 1))
    second, best = torch.eye(model.output_size).double()[network(center)[0].argsort()[-2:]]

    def proves(radius):
        region = bounds.Region.ball(center, center.new_tensor([radius]), "linf")
        return bounds.lower_bounds(network, region, (best - second)[None, None], "crown").item() > 0

    return proves


@pytest.mark.parametrize("prefix", ONE_POLICY)
def test_exports_of_one_policy_give_radii_within_2_percent(files, prefix):
    first, *others = (prover(load(files[name])) for name in BOUNDED if name.startswith(prefix))
    low, high = 2.0**-10, 2.0**4
    while high > 1.01 * low:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if first(middle) else (low, middle)
    assert others and all(proves(high / 1.02) and not proves(low * 1.02) for proves in others)
