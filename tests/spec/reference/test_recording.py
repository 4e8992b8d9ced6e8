import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reinproof_spec.errors import InputError
from reinproof_spec.reference import recording
from reinproof_spec.reference.recording import read_recording

GOOD = {
    "seeds": [7, 3],
    "lengths": [1, 2],
    "observations": np.arange(6.0).reshape(3, 2),
    "actions": [0, 1, 0],
}


def save(folder, **changes):
    arrays = {name: value for name, value in (GOOD | changes).items() if value is not None}
    np.savez_compressed(folder / "agent.npz", **arrays)
    return folder / "agent.npz"


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda it: it.astype(">f4")])
def test_rows_are_dealt_to_their_episodes(tmp_path, layout):
    episodes = read_recording(save(tmp_path, observations=layout(GOOD["observations"]))).episodes
    assert [(it.seed, it.observations.tolist(), it.actions.tolist()) for it in episodes] == [
        (7, [[0, 1]], [0]),
        (3, [[2, 3], [4, 5]], [1, 0]),
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"actions": None}, "exactly the arrays"),
        ({"rewards": [1]}, "exactly the arrays"),
        ({"actions": np.array([0, 1, {}], object)}, "not plain numbers"),
        ({"actions": [0, 1, np.nan]}, "NaN"),
        ({"actions": [0, 1]}, "3 steps"),
        ({"observations": 1.0}, "3 steps"),
        ({"seeds": [7, 7]}, "a seed of its own"),
        ({"seeds": [7]}, "a seed of its own"),
        ({"seeds": [7, -1]}, "at least 0"),
        ({"seeds": [7, 0.5]}, "whole numbers"),
        ({"lengths": [3, 0]}, "at least 1"),
        ({"lengths": np.array([2**64 - 1, 4], np.uint64)}, "limit of 100,000 steps"),
    ],
)
def test_other_arrays_are_refused(tmp_path, changes, words):
    with pytest.raises(InputError, match=f"agent.npz: this is not a recording.*{words}"):
        read_recording(save(tmp_path, **changes))


@pytest.mark.parametrize(("limit", "words"), [(100, "it is over"), (10_000, "it unpacks to more")])
def test_size_is_limited_before_and_after_unpacking(tmp_path, monkeypatch, limit, words):
    monkeypatch.setattr(recording, "MAX_REFERENCE_BYTES", limit)
    with pytest.raises(InputError, match=words):
        read_recording(save(tmp_path, observations=np.zeros((3, 10_000))))


@pytest.mark.parametrize(
    ("method", "words"), [(zipfile.ZIP_DEFLATED, "cannot reshape"), (zipfile.ZIP_BZIP2, "nor deflated")]
)
def test_a_header_cannot_make_it_allocate(tmp_path, method, words):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**14,)})
    with zipfile.ZipFile(path := save(tmp_path, observations=None), "a", method) as archive:
        archive.writestr("observations.npy", header.getvalue())
    with pytest.raises(InputError, match=words):
        read_recording(path)


@given(st.data())
def test_a_damaged_file_is_refused_or_means_the_same(tmp_path_factory, data):
    path = save(tmp_path_factory.mktemp("damaged"))
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        episodes = read_recording(path).episodes
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert [it.actions.tolist() for it in episodes] == [[0], [1, 0]]


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.npz: cannot read the reference: No such file"):
        read_recording(tmp_path / "gone.npz")
    with pytest.raises(InputError, match="not a regular file"):
        read_recording(tmp_path)
