"""The files that `replay` writes, and those that it must leave alone."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from PIL import Image, ImageSequence

import reinproof
from testkit.projects import SAFETY, Project


class ShakenByDrawing(CartPoleEnv):
    def render(self):
        self.state = self.state + 0.01
        return np.zeros((4, 4, 3), np.uint8)


def replay(certificate, *out):
    return reinproof.replay(certificate, out, workers=1)


def test_arrays_get_an_animation_with_a_frame_for_each_state(example, tmp_path):
    for _ in range(2):  # the second time replaces both
        replayed = replay(example("pole"), tmp_path / "trace.npz")
    assert replayed.files == [tmp_path / "trace.npz", tmp_path / "trace.gif"]
    with np.load(tmp_path / "trace.npz") as stored:
        np.testing.assert_equal(dict(stored), replayed.arrays)
    with Image.open(tmp_path / "trace.gif") as animation:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(animation)]
    bars = [tuple(frame[-1, -1]) for frame in frames]
    assert len(frames) == 7
    assert [bar == bars[0] for bar in bars[:-1]] == replayed.arrays["changed"].tolist()
    assert not np.array_equal(frames[0][:300], frames[-1][:300])


def test_a_run_from_a_state_is_drawn_too(example, tmp_path):
    for _ in range(2):
        replay(example("car"), tmp_path / "frames.PNG")
    with Image.open(tmp_path / "frames.PNG") as sheet:
        assert sheet.format == "PNG"
        assert sheet.width > 3 * 480


def test_equations_give_arrays_and_no_picture(example, tmp_path):
    assert "cannot render" in replay(example("pushed"), tmp_path / "a.npz").no_animation
    with pytest.raises(reinproof.InputError, match="cannot render"):
        replay(example("pushed"), tmp_path / "b.npz", tmp_path / "b.gif")
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


def test_drawing_never_changes_the_episode(tmp_path, keys):
    gymnasium.register("toy/ShakenByDrawing-v0", f"{__name__}:ShakenByDrawing", max_episode_steps=20)
    text = SAFETY.replace("CartPole-v1", "toy/ShakenByDrawing-v0").replace("(seeds 0 1)", "(seeds 0)")
    try:
        result = reinproof.check(Project(tmp_path).write("s.rlspec", text), key=keys.private, workers=1)
        replayed = replay(result.certificate, tmp_path / "trace.npz")
    finally:
        del gymnasium.registry["toy/ShakenByDrawing-v0"]
    assert "rendering changes the episode" in replayed.no_animation
    assert replayed.files == [tmp_path / "trace.npz"]


def test_no_file_of_the_users_is_replaced(example, tmp_path):
    np.savez(tmp_path / "agent.npz", actions=[1])
    (tmp_path / "trace.gif").write_bytes(b"GIF89a of my own")
    (tmp_path / "spec.rlspec").write_text("; see reinproof_trace")
    (tmp_path / "link.npz").symlink_to(tmp_path / "spec.rlspec")
    before = {path: path.read_bytes() for path in [*tmp_path.iterdir(), example("pole")]}
    for path in [*before, tmp_path / "trace.txt"]:
        with pytest.raises(reinproof.InputError, match=path.name):
            replay(example("pole"), path)
    assert "trace.gif exists" in replay(example("pole"), tmp_path / "trace.npz").no_animation
    assert {path: path.read_bytes() for path in before} == before
