"""Reading a bundle: as people zip them, as attackers do, and with code inside."""

import stat
import tempfile
import warnings
import zipfile
from pathlib import Path

import pytest

from reinproof_spec import limits
from reinproof_spec.errors import InputError
from reinproof_verify.bundles import Bundles

FILES = {"a.cert.json": "first", "b.cert.json": "second", "models/0/política.onnx": "model"}
CODE = {
    "a.cert.json": "",
    "sim.py": "import helper, numpy\nregister(entry_point='plants.oven:Oven')",
    "helper.py": "",
    "plants/__init__.py": "",
    "plants/oven.py": "from . import walls",
    "plants/walls.py": "",
    "plants/unused.py": "",
    "table.csv": "",
    "ale_py.py": "",
    "helper.so": "",
    "__pycache__/sim.cpython-311.pyc": "",
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Whatever a test does, nothing is left in the temporary folder."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(folder.iterdir())


def zipped(entries, name="case.zip", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as archive, warnings.catch_warnings(action="ignore"):
        for entry, content in entries.items() if isinstance(entries, dict) else entries:
            archive.writestr(entry, content)
    return Path(name)


def unpacked(path, imports=()):
    with Bundles(imports) as bundles:
        folder = bundles.file(bundles.certificates(path)[0]).parent
        return {it.relative_to(folder).as_posix(): it.read_text() for it in folder.rglob("*") if it.is_file()}


@pytest.mark.parametrize(
    "entries",
    [
        FILES,
        {"case/": "", **{f"case/{name}": text for name, text in FILES.items()}},
        {f"./{name}": text for name, text in FILES.items()},
        {"case\\": "", **{f"case/{name}".replace("/", "\\"): text for name, text in FILES.items()}},
        {"__MACOSX/c/._a.cert.json": "", ".DS_Store": "", "c/._b.cert.json": ""}
        | {f"c/{name}": text for name, text in FILES.items()},
    ],
)
def test_it_reads_the_same_however_it_was_zipped(entries):
    assert unpacked(zipped(entries, "Case.ZIP")) == FILES


def test_certificates_go_by_the_bundles_name():
    case, missing = zipped(FILES), Path("missing.zip")
    with Bundles() as bundles:
        names = bundles.expand([case, missing, Path("c.cert.json"), case / "b.cert.json"])
        assert names == [case / "a.cert.json", case / "b.cert.json", missing, Path("c.cert.json"), names[1]]
        assert bundles.file(names[1]).read_text() == "second"
        assert bundles.retell(f"see {bundles.file(names[0])}") == "see case.zip/a.cert.json"
        for path, cause in [(case, "several"), (case / "c.cert.json", "no such"), (missing, "No such file")]:
            with pytest.raises(InputError, match=cause):
                bundles.file(path)


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("../out.txt", "outside"),
        ("models\\..\\..\\out.txt", "outside"),
        ("/out.txt", "outside"),
        ("C:out.txt", "outside"),
        (link("out.txt"), "is a link"),
        ("a.cert.json", "clash"),
        ("A.cert.json", "clash"),
        ("Models/other.onnx", "clash"),
        ("models", "clash"),
        ("a.cert.json/inner", "clash"),
        ("models/0/poli\u0301tica.onnx", "clash"),
        ("deep/" * 40 + "file", "deep"),
    ],
)
def test_a_dangerous_name_is_refused(entry, cause):
    with pytest.raises(InputError, match=rf"case\.zip: .*{cause}"):
        unpacked(zipped([*FILES.items(), (entry, "x")]))


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_BUNDLE_ENTRIES", 3, "4 entries"),
        ("MAX_BUNDLE_BYTES", 10**6, "limit of 1,000,000 bytes"),
        ("BUNDLE_BYTES_AT_ANY_RATIO", 0, "unpacks to more"),
    ],
)
def test_each_limit_holds(monkeypatch, limit, value, cause):
    case = zipped(FILES | {"zeros": "0" * 10**6})
    assert len(unpacked(case)) == 4
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=cause):
        unpacked(case)


def test_what_is_no_bundle_is_an_error():
    Path("short.zip").write_bytes(zipped(FILES).read_bytes()[:-30])
    altered = zipped(FILES, "altered.zip", zipfile.ZIP_STORED)
    altered.write_bytes(altered.read_bytes().replace(b"first", b"FIRST"))
    for path, cause in [
        (zipped({}, "empty.zip"), "holds no .cert.json"),
        (zipped({"policy.pth": ""}, "agent.zip"), "holds no .cert.json"),
        (zipped(FILES, "bzip.zip", zipfile.ZIP_BZIP2), "other than Deflate"),
        (Path("short.zip"), "damaged"),
        (altered, "damaged"),
    ]:
        with pytest.raises(InputError, match=f"{path}: .*{cause}"):
            unpacked(path)


def test_only_named_code_and_what_it_imports_is_kept():
    case, data = zipped(CODE), {"a.cert.json", "table.csv"}
    assert unpacked(case).keys() == unpacked(case, ["sim", "ale_py"]).keys() == data
    code = {"sim.py", "helper.py", "plants/__init__.py", "plants/oven.py", "plants/walls.py"}
    assert unpacked(case, ["sim.py"]).keys() == unpacked(case, ["case.zip/sim.py"]).keys() == data | code


def test_a_bundle_cannot_replace_the_auditors_own_file_or_another_bundles():
    one, two = zipped(CODE, "one.zip"), zipped(CODE, "two.zip")
    with Bundles(["sim.py"]) as bundles, pytest.raises(InputError, match=r"--import two\.zip/sim\.py"):
        bundles.certificates(one), bundles.certificates(two)
    Path("sim.py").touch()
    with Bundles(["sim.py"]) as bundles:
        assert not (bundles.file(one).parent / "sim.py").exists()
        assert bundles.imports == ("sim.py",)


def test_an_interruption_leaves_nothing_behind():
    with pytest.raises(KeyboardInterrupt), Bundles() as bundles:
        file = bundles.file(zipped(CODE))
        raise KeyboardInterrupt
    assert not file.parent.exists()
