"""`check` and `verify` answer for the function that onnxruntime's default session computes, or not at all."""

import shutil
from concurrent.futures import Future

import numpy as np
import pytest
from onnx import TensorProto

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.models import Model
from reinproof_spec.models.agreement import MetValues, SpotChecks
from testkit.folders import ROOT
from testkit.models import REWARD, Net, load
from testkit.projects import BALANCING, SAFETY, query, write_linear_model
from tests.spec.models.oracles import runtime_outputs

WEIGHTS = np.array([np.negative(BALANCING), BALANCING]).T
Q = '(network q "models/policy.onnx")'
MEDIAN = SAFETY.replace("(radius", "(samples 2000) (confidence 0.9) (risk 0.5) (radius").replace("0 1)", "0)")


@pytest.fixture
def check(tmp_path, keys):
    """Checks a spec's text or file, verifies the certificate, and gives the claim."""

    def run(spec, networks=None):
        if isinstance(spec, str):
            (path := tmp_path / ("q.rlspec" if networks is None else "q.vnnlib")).write_text(spec)
            spec = path
        result = reinproof.check(spec, networks=networks or {}, key=keys.private, out=tmp_path, workers=1)
        run.verify = lambda: reinproof.verify(
            result.certificate, keys.public, networks=networks or {}, workers=1
        )
        audit = run.verify()
        assert audit.valid, audit.message
        return audit.claim

    return run


def reversed_normalisation(net, x):
    """(mean - x) / std, which onnxruntime fuses into a LayerNormalization of the other sign."""
    deviation = net.Sub(net.ReduceMean(x, axes=[-1]), x)
    variance = net.ReduceMean(net.Pow(deviation, 2.0), axes=[-1])
    return net.Add(net.Mul(net.Div(deviation, net.Sqrt(net.Add(variance, 1e-5))), [1.0, 1.0]), [0.0, 0.0])


def in_a_corner(path, normalise):
    """The normalisation shows only where x0 is within a millionth of 0.123."""
    net = Net([1, 2])
    distance = net.Abs(net.dense(net.input, [[2e6, 0]], [-0.123 * 2e6]))
    shown = net.Sub(net.MatMul(normalise(net, net.input), [[1.0], [0.0]]), distance)
    return net.save(path, net.Relu(shown))


CORNER = query(0.5).replace("(<= X_1 1)", "(<= X_1 0.1)")


def test_a_rewrite_that_shows_in_one_small_corner_is_never_certified(tmp_path, check):
    path = in_a_corner(tmp_path / "net.onnx", reversed_normalisation)
    if runtime_outputs(path, np.array([[0.123, 0]])) < 0.5:
        pytest.skip("this onnxruntime does not make the faulty rewrite")
    with pytest.raises(
        InputError, match=r"\(ReduceMean, Sub, .* unlike the ONNX standard.* one LayerNormalization"
    ):
        check(CORNER, path)
    way_out = in_a_corner(
        tmp_path / "net.onnx", lambda net, x: net.Neg(net.LayerNormalization(x, [1.0, 1.0]))
    )
    assert check(CORNER, way_out).verdict == "certified"


def test_a_false_certificate_that_the_first_release_issued_for_that_corner_is_invalid():
    folder = ROOT / "tests" / "verifier" / "format1"
    if runtime_outputs(model := folder / "rewritten.onnx", np.array([[0.123, 0]])) < 0.5:
        pytest.skip("this onnxruntime does not make the faulty rewrite")
    audit = reinproof.verify(
        folder / "rewritten.cert.json", folder / "rewritten.key.pub", networks=model, workers=1
    )
    assert audit.valid is False and "unlike the ONNX standard" in audit.message


def spec_of(kind, folder):
    """A spec that is certified, the model to give with it, and whether a row lies where its claim is."""
    write_linear_model(folder / "models" / "policy.onnx", WEIGHTS.T)
    write_linear_model(folder / "eye.onnx", np.eye(4))
    write_linear_model(folder / "twice.onnx", np.tile(WEIGHTS.T, 2))
    write_linear_model(folder / "sum.onnx", [[1, 1]])
    smoothed = MEDIAN.replace("linf", "l2").replace(
        Q, f'(gaussian-noise 0.01) (network eye "eye.onnx") (median 9) {Q}'
    )
    stacked = '(network eye "eye.onnx") (history 2 (pad first)) (network q "twice.onnx")'
    return {
        "query": (query(3), folder / "sum.onnx", "network"),
        "safety": (SAFETY, None, "q"),
        "before a median": (smoothed, None, "eye"),
        "after a median": (smoothed, None, "q"),
        "reward": (REWARD.replace("STAGES", Q), None, "q"),
        "before a history": (REWARD.replace("STAGES", stacked), None, "eye"),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["query", "safety", "before a median", "after a median", "reward", "before a history"]
)
def test_both_sides_compare_the_meanings_where_the_claim_is(tmp_path, check, monkeypatch, kind):
    text, networks, name = spec_of(kind, tmp_path)
    assert check(text, networks).verdict == "certified"
    honest = Model.results_in_onnxruntime

    def faulty(model, rows, is_batched):
        return [found + 0.001 * (model.network.name == name) for found in honest(model, rows)]

    monkeypatch.setattr(Model, "results_in_onnxruntime", faulty)
    monkeypatch.setattr("reinproof.workers.Workers.submit", run_here)
    audit = check.verify()
    assert audit.valid is False and "two meanings" in audit.message
    with pytest.raises(InputError, match="two meanings"):
        check(text, networks)


def run_here(workers, function, *arguments):
    (future := Future()).set_result(function(*arguments))
    return future


def test_a_model_with_no_graph_form_is_compared_too(tmp_path, monkeypatch):
    net, met = Net([1, 4]), MetValues()
    model = load(net.save(tmp_path / "net.onnx", net.Floor(net.Mul(net.input, 10.0))))
    met.add(model, np.array([[0.7, 0.3, 0.55, 9]]))  # rounding alone moves 0.7 to another step
    assert model.run(np.full((1, 4), 0.7))[0, 0] != model.run_precisely(np.full((1, 4), 0.7))[0, 0]
    met.require_one_meaning()
    monkeypatch.setattr("onnx.reference.ops.op_floor.Floor._run", lambda _, x: (np.ceil(x),))
    with pytest.raises(
        InputError, match=r"two meanings: at \[0.7, 0.3, 0.55, 9\] onnxruntime gives 5 in place of 6"
    ):
        met.require_one_meaning()


def test_rounding_that_no_decision_shows_is_refused_and_the_way_out_works(tmp_path, check):
    def cancelling(dtype):
        net = Net([1, 4], dtype)
        net.save(
            tmp_path / "eye.onnx",
            net.Sub(net.Relu(net.Add(net.input, net.weight(1e7, dtype))), net.weight(1e7, dtype)),
        )

    text, _, _ = spec_of("before a history", tmp_path)
    cancelling(np.float32)
    with pytest.raises(InputError, match=r"float32 rounding moves its outputs.* Call double\(\)"):
        check(text)
    cancelling(np.float64)
    assert check(text).verdict == "certified"


def test_spot_checks_thin_out_but_never_stop():
    checks = SpotChecks()
    chosen = [start + at for start in range(0, 100_000, 1000) for at in checks.due(1000)]
    assert chosen[:4] == [0, 1, 2, 3] and 40 < len(chosen) < 60 and chosen[-1] > 75_000


def test_batch_normalisation_before_a_history_means_what_onnxruntime_runs(tmp_path, check):
    """Read as in training, the layer would hide the pole's tilt of 10, and the policy would balance it."""
    text, _, _ = spec_of("before a history", tmp_path)
    net = Net([1, 4], opset=13)
    normalised = net.BatchNormalization(
        net.input, np.ones(4), [0, 0, 9.4868, 0], [0, 0, 10.0, 0], np.ones(4), momentum=0.9
    )
    net.save(tmp_path / "eye.onnx", net.Atan(normalised))
    assert check(text).verdict == "violated"


def float64_step(net, x):
    wide = net.Div(net.Cast(x, to=TensorProto.DOUBLE), net.weight(np.ones(4), np.float64))
    return net.MatMul(net.Cast(wide, to=TensorProto.FLOAT), WEIGHTS)


def nan_to_num(net, x):
    x = net.Where(net.IsNaN(x), 0.0, x)
    too_large = net.And(net.IsInf(net.Cast(x, to=TensorProto.DOUBLE)), net.Greater(x, 0.0))
    return net.MatMul(net.Where(too_large, 3e38, x), WEIGHTS)


@pytest.mark.parametrize("text", [SAFETY, REWARD.replace("STAGES", Q)], ids=["safety", "reward"])
def test_float64_arithmetic_gets_what_float32_gets(tmp_path, check, text):
    spec_of("safety", tmp_path)
    plain = check(text)
    bodies = [(np.float32, float64_step), (np.float32, nan_to_num)]
    for dtype, body in [*bodies, (np.float64, lambda net, x: net.MatMul(x, net.weight(WEIGHTS, np.float64)))]:
        net = Net([1, 4], dtype)
        net.save(tmp_path / "models" / "policy.onnx", body(net, net.input))
        claim = check(text)
        assert (claim.verdict, claim.bound) == ("certified", plain.bound)
        assert claim.radius == pytest.approx(plain.radius, rel=0.01)


@pytest.mark.parametrize(
    ("folder", "verdict"),
    [
        ("average-pool", "violated"),
        ("two-opset-entries", "certified"),
        ("action-not-first-output", "certified"),
    ],
)
def test_a_real_query_gets_its_right_answer(real_data, check, folder, verdict):
    folder = real_data / "faults" / folder
    assert check(folder / "q.vnnlib", folder / "policy.onnx").verdict == verdict


def test_the_real_optimiser_fault_is_not_certified(real_data, check):
    folder = real_data / "faults" / "optimiser"
    if runtime_outputs(folder / "policy.onnx", np.array([[500.0, 0]])) < 0.5:
        pytest.skip("this onnxruntime does not make the faulty rewrite")
    with pytest.raises(InputError, match="unlike the ONNX standard"):
        check(folder / "q.vnnlib", folder / "policy.onnx")


def test_the_real_batch_normalisation_earns_what_it_does_in_onnxruntime(real_data, tmp_path, check):
    folder = shutil.copytree(real_data / "faults" / "reference-runtime", tmp_path, dirs_exist_ok=True)
    claim = check((folder / "q.rlspec").read_text().replace("(history 2)", "(history 2 (pad first))"))
    assert claim.verdict == "violated" and 9 < claim.bound < 11.5


def test_the_real_index_observation_gets_a_reward_certificate(real_data, tmp_path, check):
    folder = shutil.copytree(real_data / "faults" / "discrete-observation", tmp_path, dirs_exist_ok=True)
    assert check(folder / "q.rlspec").verdict == "certified"


def test_the_real_float64_steps_get_what_the_linear_model_gets(real_data, tmp_path, check):
    folder = shutil.copytree(real_data / "faults" / "float64-step", tmp_path, dirs_exist_ok=True)
    for text in ((folder / "q.rlspec").read_text(), SAFETY.replace("models/", "")):
        plain, *others = (
            check(text.replace("policy.onnx", f"{name}.onnx")) for name in ("linear", "policy", "normalised")
        )
        for claim in others:
            assert (claim.verdict, claim.bound) == ("certified", plain.bound)
            assert claim.radius == pytest.approx(plain.radius, rel=0.01)
