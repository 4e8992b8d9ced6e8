import numpy as np
import pytest
from gymnasium.spaces import Box

from reinproof_spec.language.spec import Perturbation
from reinproof_spec.perturbation import FrameLimits, perturbed_frame

CLEAN, OFFSET = np.array([0.0, 9.0, 12.0, 12.0]), np.array([1, 2, 1, -1], np.int8)


@pytest.mark.parametrize(
    ("clipped", "scale", "expected"),
    [(False, 1.4, [1, 12, 13, 11]), (True, 1.4, [1, 10, 12, 11]), (True, 0, [0, 9, 12, 12])],
)
def test_a_frame_is_moved_then_clipped_then_rounded_and_an_outlier_may_stay(clipped, scale, expected):
    limits = FrameLimits.of(Perturbation("observation", "linf", "per-step", clipped), Box(0, 10, (2, 2)))
    assert perturbed_frame(CLEAN, scale, OFFSET, limits, np.rint).tolist() == expected


def test_a_float32_offset_is_scaled_in_float64():
    frame = perturbed_frame(np.zeros(1), 0.1, np.ones(1, np.float32), FrameLimits.unlimited((1,)), np.asarray)
    assert frame.tolist() == [0.1]
