import csv
import errno
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import vnnlib

import reinproof
from reinproof.commands.export import export_vnnlib, network
from reinproof_spec.errors import InputError, ReinproofError, RunError
from reinproof_spec.language import read_spec
from reinproof_verify.safety.evidence import read_starts
from testkit.marabou import solve_with_marabou
from testkit.models import Net, load, write_mlp, write_random_mlp
from tests.spec.models.blocks import BLOCKS, SHAPE, SIZE
from tests.spec.models.oracles import runtime_outputs

SPEC = """(spec-version <1.0>)
(declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
(declare-policy (scale 2) (history 2 (pad first) with-actions) (network q "q.onnx") (action argmax))
(declare-unsafe (> (abs S[2]) 0.09))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 6) (seeds 0 1) (search-up-to 0.02))
"""
GAINS = np.array([0, 0.1, 0.5, 0.1, 0.01, -0.01, 0, 0.3, 3, 1, 0, 0])
LAYERS = [([GAINS, -GAINS], [0, 0]), ([[0, 1], [1, 0]], [0, 0])]


def certify(folder, text, **options):
    (folder / "pole.rlspec").write_text(text)
    return reinproof.check(folder / "pole.rlspec", key=folder / "key", workers=1, **options).certificate


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    reinproof.keygen(folder / "key")
    write_mlp(folder / "q.onnx", LAYERS, argmax=True)
    return certify(folder, SPEC)


@pytest.fixture(scope="module")
def exported(certificate, tmp_path_factory):
    return export_vnnlib(certificate, tmp_path_factory.mktemp("out"), workers=1)


def instances(folder, table="instances.csv"):
    with (folder / table).open() as file:
        return [(folder / model, folder / query) for model, query, _ in csv.reader(file)]


def test_every_exclusion_is_a_query_that_marabou_finds_unsat(certificate, exported):
    shown = reinproof.show(certificate)
    count = sum(len(start.tree.exclusions()) for start in read_starts(shown.spec, shown.contents.evidence))
    assert exported.queries == exported.exclusions == len(instances(exported.folder)) == count > 10
    assert {solve_with_marabou(*instance) for instance in instances(exported.folder)} == {"unsat"}


def test_marabou_finds_that_the_other_action_can_be_chosen(exported, tmp_path):
    model, query = instances(exported.folder)[0]
    *box, question = query.read_text().splitlines()
    swapped = question.translate(str.maketrans("01", "10"))
    (tmp_path / "other.vnnlib").write_text("\n".join([*box, swapped]))
    assert solve_with_marabou(model, tmp_path / "other.vnnlib") == "sat"


def test_a_box_is_the_radius_around_the_last_frames_of_a_real_episode(certificate, exported):
    shown = reinproof.show(certificate)
    start = read_starts(shown.spec, shown.contents.evidence)[1]
    node, action = start.tree.exclusions()[-1]
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=1)
    slots = [[*env.step(taken)[0], *np.eye(2)[taken]] for taken in start.tree.path(node)]
    centre, reach = np.ravel(slots[-2:]), start.radius * np.array([1, 1, 1, 1, 0, 0] * 2)
    [case] = read_spec(exported.folder / "vnnlib" / f"start1-node{node}-action{action}.vnnlib").cases
    assert case.lower == pytest.approx(centre - reach) and case.upper == pytest.approx(centre + reach)
    assert start.radius > 0 and case.rows[0][action] == -1


def test_the_official_package_parses_version_2_which_asks_the_same(exported):
    pairs = zip(instances(exported.folder), instances(exported.folder, "instances-2.0.csv"), strict=True)
    for (_, first), (_, second) in pairs:
        assert len(vnnlib.parse_query_file(str(second)).assertions) == 2 * 12 + 1
        assert read_spec(first).cases == read_spec(second).cases


def test_a_sample_with_the_auditors_spec(certificate, tmp_path):
    moved = shutil.copy(certificate, tmp_path)
    found = export_vnnlib(
        moved, tmp_path / "out", spec=certificate.parent / "pole.rlspec", sample=3, workers=1
    )
    assert found.queries == len(instances(found.folder)) == 3 < found.exclusions


def test_another_model_is_refused_and_nothing_is_left(certificate, tmp_path):
    other = write_random_mlp(tmp_path / "other.onnx", [12, 2])
    with pytest.raises(ReinproofError, match="not the certified model"):
        export_vnnlib(certificate, tmp_path / "out", networks=other)
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_is_left_alone(certificate, tmp_path):
    (tmp_path / "instances.csv").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        export_vnnlib(certificate, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_full_disk_leaves_nothing(certificate, tmp_path, monkeypatch):
    def write_bytes(path, content, write=Path.write_bytes):
        if path.suffix == ".csv":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(RunError, match="No space left"):
        export_vnnlib(certificate, tmp_path, workers=1)
    assert not list(tmp_path.iterdir())


def test_l2_balls_are_refused(certificate, tmp_path):
    shutil.copytree(certificate.parent, tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match="l2 balls"):
        export_vnnlib(certify(tmp_path, SPEC.replace("linf", "l2")), tmp_path / "out")


@pytest.mark.parametrize("dense_entries", [0, 2**22])
@pytest.mark.parametrize(
    "name", ["Add residual", "Conv grouped", "Conv scaled", "Elu", "MaxPool", "ReduceMean", "Sigmoid", "Sqrt"]
)
def test_the_written_network_gives_the_models_scores(tmp_path, monkeypatch, name, dense_entries):
    monkeypatch.setattr(network, "_MOST_DENSE_ENTRIES", dense_entries)
    rng, net = np.random.default_rng(0), Net(SHAPE)
    path = net.save(
        tmp_path / "net.onnx", BLOCKS[name](net, net.input, lambda *shape: rng.normal(size=shape))
    )
    written, inputs = network.to_onnx(load(path).graph()), rng.normal(size=(3, SIZE))
    onnx.checker.check_model(written, full_check=True)
    expected = pytest.approx(runtime_outputs(path, inputs), abs=1e-4)
    assert runtime_outputs(written.SerializeToString(), inputs) == expected
