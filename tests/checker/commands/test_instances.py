"""An instances.csv gives the same rows however it was saved, and a bad row only its own fault."""

import pytest

from reinproof.commands.solving.instances import names_of, read_instances
from reinproof_spec.errors import InputError

CLEAN = "onnx/a.onnx,vnnlib/p.vnnlib,60\nonnx/b.onnx,vnnlib/p.vnnlib,0.5\n"
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("/", "\\").replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace("0.5", "0,5") + ";;\n",
    "tabs": CLEAN.replace(",", "\t"),
    "padded": "\n# ACAS, small\n" + CLEAN.replace(",", " , ").replace("\n", ",,\n\n"),
    "titled": "Instances of 2024\nnetwork,query,timeout\n" + CLEAN.rstrip(),
    "quoted": '"onnx/a.onnx", "./vnnlib/p.vnnlib", "60"\n"onnx/b.onnx","vnnlib/p.vnnlib",5e-1',
    "rearranged": ",Timeout (s),query,network,verdict\n0,60,vnnlib/p.vnnlib,onnx/a.onnx,sat\n"
    "1,0.5,vnnlib/p.vnnlib,onnx/b.onnx,unsat\n",
}


def read(folder, text):
    (folder / "instances.csv").write_bytes(text.encode())
    return read_instances(folder / "instances.csv")


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_as_people_save_it(tmp_path, text):
    assert [(it.networks, it.query, it.timeout) for it in read(tmp_path, text)] == [
        ({"": tmp_path / "onnx" / name}, str(tmp_path / "vnnlib" / "p.vnnlib"), seconds)
        for name, seconds in (("a.onnx", 60), ("b.onnx", 0.5))
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.onnx,p.vnnlib", "needs a network, a query and a timeout"),
        ("a.onnx,60", "needs a network"),
        ('"a.onnx,p.vnnlib,60', "needs a network"),
        ("a.onnx,p.vnnlib,1,5", "'5' is one cell too many"),
        *((f'a.onnx,p.vnnlib,"{it}"', f"not '{it}'") for it in ("0", "-1", "nan", "inf", "soon", "1,000")),
    ],
)
def test_a_bad_row_is_its_own_fault(tmp_path, row, cause):
    bad, *others = read(tmp_path, f"{row}\n{CLEAN}")
    assert str(bad.fault).startswith(f"{tmp_path / 'instances.csv'}:1: ") and cause in str(bad.fault)
    assert [(it.fault, it.timeout) for it in others] == [(None, 60), (None, 0.5)]


@pytest.mark.parametrize(("content", "cause"), [(b"", "no row"), (CLEAN.encode("utf-16"), "UTF-8")])
def test_a_file_without_rows_is_refused(tmp_path, content, cause):
    (tmp_path / "instances.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"instances\.csv: .*{cause}"):
        read_instances(tmp_path / "instances.csv")


def test_a_point_that_could_mark_thousands_is_not_guessed(tmp_path):
    assert "could mark thousands" in str(read(tmp_path, "a.onnx;p.vnnlib;1.200")[0].fault)
    assert read(tmp_path, "a.onnx,p.vnnlib,1.200")[0].timeout == 1.2


def test_the_form_that_exists_is_used(tmp_path):
    for name in ("a.onnx.gz", "b.onnx", "b.onnx.gz", "c.onnx"):
        (tmp_path / name).touch()
    rows = read(tmp_path, "a.onnx,p,1\nb.onnx,p,1\n\"[('f', 'c.onnx.gz')]\",p,1\n")
    expected = [{"": tmp_path / "a.onnx.gz"}, {"": tmp_path / "b.onnx"}, {"f": tmp_path / "c.onnx"}]
    assert [row.networks for row in rows] == expected


def test_names_never_collide():
    pairs = [
        ("x/a.onnx.gz", "p.vnnlib"),
        ("b.onnx", "p.vnnlib.gz"),
        ("y/A.onnx", "p.vnnlib"),
        ("a.onnx", "p-2.vnnlib"),
    ]
    assert list(names_of(pairs)) == ["a_p", "b_p", "A_p-2", "a_p-2-2"]
    assert list(names_of([("\0" + "é" * 300, "..")])) == ["_" + "é" * 49 + "_.."]
