"""The records that the kernels read and write, and the library's constants.

Every field has eight bytes, so a record has no padding, and equal states are equal bytes.
"""

import math
from typing import Any

import numpy as np

Record = Any
"""One record of a structured array. In a kernel its fields are attributes."""
Records = Any


def _record(reals: str, integers: str) -> np.dtype[np.void]:
    return np.dtype([*((it, "f8") for it in reals.split()), *((it, "i8") for it in integers.split())])


CAR = _record(
    "x y heading cos sin speed steering acceleration target_speed timer exponent impact_x impact_y",
    "lane target_lane speed_index roads_left destination has_impact crashed",
)
"""Car 0 is the ego. `exponent` is the IDM's, and `impact` a push that moves the car in the next frame.

A route is `roads_left` roads long, and ends with the lane `destination`.
"""

LANE = _record(
    "x y along_x along_y across_x across_y heading radius phase length speed_limit end_x end_y",
    "source sink number siblings is_forbidden left_line right_line",
)
"""A straight lane from (x, y), or, if it has a radius, a clockwise arc about that point from `phase`.

Its road joins the nodes `source` and `sink`. A road's `siblings` lanes are adjacent, in order of `number`.
"""

RULES = _record("frame_seconds", "frames traffic_changes_lane traffic_collides")
CAMERA = _record("scaling ahead above", "ground paint")
"""The ego is drawn `ahead` metres from the left edge, and `above` from the top. The rest are greys."""

LEFT, IDLE, RIGHT, FASTER, SLOWER = range(5)
FEATURES = (
    *("presence", "x", "y", "vx", "vy", "heading", "cos_h", "sin_h", "cos_d", "sin_d"),
    *("long_off", "lat_off", "ang_off"),
)

CAR_LENGTH, CAR_WIDTH, LANE_WIDTH = 5.0, 2.0, 4.0
MAX_SPEED, SIGHT = 40.0, 200.0
PURSUIT_SECONDS, MAX_STEERING = 0.1, math.pi / 3
SPEED_GAIN, HEADING_GAIN, LATERAL_GAIN = 1 / 0.6, 1 / 0.2, 1 / 0.6

# The intelligent driver model (Treiber, Hennecke and Helbing, 2000)
MAX_ACCELERATION, COMFORTABLE_ACCELERATION, COMFORTABLE_BRAKING = 6.0, 3.0, 5.0
JAM_DISTANCE, HEADWAY_SECONDS = 10.0, 1.5
USUAL_EXPONENT, EXPONENT_RANGE = 4.0, (3.5, 4.5)

# MOBIL (Kesting, Treiber and Helbing, 2007), with a politeness of 0
LEAST_GAIN, MOST_IMPOSED_BRAKING, DECISION_SECONDS = 0.2, 2.0, 1.0

STRIPE_SPACING, STRIPE_LENGTH = 4.33, 3.0
NO_LINE, STRIPED_LINE, SOLID_LINE = 0, 1, 3
