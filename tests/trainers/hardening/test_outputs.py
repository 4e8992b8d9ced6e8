import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.problem import load_problem
from reinproof_train.hardening.outputs import Outputs
from tests.trainers.hardening.wall import SPEC, write_wall


def outputs_of(spec, folder):
    return Outputs(load_problem(read_spec(spec)), folder)


def harden(spec, folder):
    outputs = outputs_of(spec, folder)
    outputs.write({"cart": outputs.problem.models["cart"].exported.content}, ["Hardened."])
    return outputs.spec


@pytest.mark.parametrize("out", [".", "models", "models/../models", "link", "new/.."])
def test_the_users_files_are_never_replaced(tmp_path, out):
    spec = write_wall(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path / "models")
    with pytest.raises(InputError, match="never replaces the files that it starts from"):
        harden(spec, tmp_path / out)
    assert spec.read_text() == SPEC and not (tmp_path / "cart.onnx").exists()


def test_only_an_earlier_hardenings_own_files_are_replaced(tmp_path):
    spec, out = write_wall(tmp_path), tmp_path / "out"
    assert harden(spec, out) == harden(spec, out)
    with pytest.raises(InputError, match="never replaces"):
        harden(out / "wall.rlspec", out)
    with pytest.raises(InputError, match="did not write this"):
        harden(out / "wall.rlspec", tmp_path)
    (out / "wall.rlspec").write_text(SPEC.replace("0.04", "0.03"))
    with pytest.raises(InputError, match="did not write this"):
        harden(spec, out)


def test_the_new_spec_finds_its_model_however_the_old_one_named_it(tmp_path):
    typed = SPEC.replace('"models/cart.onnx"', f"\u201c{tmp_path}\\models\\cart.onnx\u201d")
    spec = write_wall(tmp_path)
    spec.write_bytes(typed.replace("\n", "\r\n").encode("utf-8-sig"))
    new = read_spec(harden(spec, tmp_path / "out"))
    assert new == read_spec(spec)
    assert load_problem(new).models["cart"].path == tmp_path / "out" / "cart.onnx"
