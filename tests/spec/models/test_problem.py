import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.problem import load_problem
from testkit.models import write_random_mlp

TWO = '(network eye "eye.onnx") (network q "q.onnx") (action argmax)'
QUERY = """(declare-const X_0 Real) (declare-const Y_0 Real)
(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= Y_0 3))"""


def spec(folder, policy, smoothing=""):
    text = f"""(spec-version <1.0>)
    (declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
    (declare-policy {policy}) (declare-unsafe (> S[0] 1)) (declare-perturbation observation l2 per-step)
    (certify-safety (horizon 2) (seeds 0) (radius 0.1) {smoothing})"""
    return parse_spec(text, folder / "a.rlspec")


@pytest.fixture
def folder(tmp_path):
    for name, sizes in {"eye": [4, 3], "q": [3, 2], "other": [3, 5], "one": [1, 1]}.items():
        write_random_mlp(tmp_path / f"{name}.onnx", sizes)
    write_random_mlp(tmp_path / "action.onnx", [4, 3], argmax=True)
    return tmp_path


def test_models_are_found_beside_the_spec_unless_they_are_given(folder):
    def sizes(problem):
        return {name: model.output_size for name, model in problem.models.items()}

    other = folder / "other.onnx"
    assert sizes(load_problem(spec(folder, TWO))) == {"eye": 3, "q": 2}
    assert sizes(load_problem(spec(folder, TWO), {"q": other})) == {"eye": 3, "q": 5}
    assert sizes(load_problem(spec(folder, '(network q "absent") (action argmax)'), {"": other})) == {"q": 5}


@pytest.mark.parametrize(
    ("networks", "message"),
    [
        ({"": "q.onnx"}, "several networks. Use --network NAME=FILE with one of: eye, q"),
        ({"Q": "q.onnx"}, "no network named 'Q'"),
        ({"q": "absent.onnx"}, r"a.rlspec:3:\d+: .*absent.onnx: cannot read"),
        ({"eye": "action.onnx"}, "eye ends in ArgMax"),
    ],
)
def test_files_that_do_not_fit_the_spec_are_refused(folder, networks, message):
    with pytest.raises(InputError, match=message):
        load_problem(spec(folder, TWO), {name: folder / file for name, file in networks.items()})


def test_a_plain_query_needs_a_model_of_its_own_size(folder):
    query = parse_spec(QUERY, folder / "a.vnnlib")
    assert load_problem(query, {"": folder / "one.onnx"}).models["network"].input_size == 1
    for file, message in {
        "q.onnx": "query has 1 inputs, but .* has 3",
        "action.onnx": "real outputs",
    }.items():
        with pytest.raises(InputError, match=message):
            load_problem(query, {"": folder / file})
    with pytest.raises(InputError, match="--network FILE"):
        load_problem(query)
