"""Grey images, pixel for pixel as pygame draws them. An image is indexed [x, y]."""

import math

import numpy as np
from numba import int64, uint8

from reinproof.simulators.highway.kernels import layout as c
from reinproof.simulators.highway.kernels.jit import CAMERA, LANES, ROADS, entry_point, kernel
from reinproof.simulators.highway.kernels.lanes import clip, coordinates, point_at
from reinproof.simulators.highway.kernels.layout import Record, Records
from reinproof_spec.arrays import Array, Integers

_MARGIN = 50  # pixels beyond the edge, within which a car is drawn
_LEAST_TURN = 2 * math.pi / 180  # below which a car is drawn straight
_RIGHT_ANGLE_TOLERANCE = 1e-6
# pygame's constant is just below pi / 180, which shows where a sine is 1/2.
_RADIANS_A_DEGREE = 0.01745329251994329


@entry_point(LANES, ROADS, CAMERA, int64[:, :, ::1], uint8[:, :, ::1])
def draw(lanes: Records, roads: Records, cameras: Records, sprites: Integers, out: Array) -> None:
    """`sprites` are the greys of the traffic, the ego and a wreck, with -1 where they are transparent."""
    camera = cameras[0]
    for row in range(len(roads)):
        image, left, top = out[row], roads[row, 0].x - camera.ahead, roads[row, 0].y - camera.above
        for x in range(image.shape[0]):
            for y in range(image.shape[1]):
                image[x, y] = camera.ground
        for index in range(len(lanes)):
            _paint_lane(image, camera, left, top, lanes[index])
        for index in range(roads.shape[1]):
            car = roads[row, index]
            x, y = int((car.x - left) * camera.scaling), int((car.y - top) * camera.scaling)
            if -_MARGIN < x < image.shape[0] + _MARGIN and -_MARGIN < y < image.shape[1] + _MARGIN:
                degrees = -car.heading * (180 / math.pi) if abs(car.heading) > _LEAST_TURN else 0.0
                _paint_car(image, sprites[2 if car.crashed else int(index == 0)], x, y, degrees)


@kernel
def _paint_lane(image: Array, camera: Record, left: float, top: float, lane: Record) -> None:
    count = int(2 * (image.shape[0] + image.shape[1]) / (c.STRIPE_SPACING * camera.scaling))
    first = (int(coordinates(lane, left, top)[0]) // c.STRIPE_SPACING - count // 2) * c.STRIPE_SPACING
    for side in range(2):
        style, across = lane.right_line if side else lane.left_line, (side - 0.5) * c.LANE_WIDTH
        for stripe in range(count if style == c.STRIPED_LINE else int(style == c.SOLID_LINE)):
            last = stripe if style == c.STRIPED_LINE else count
            start = clip(first + stripe * c.STRIPE_SPACING, 0.0, lane.length)
            end = clip(first + last * c.STRIPE_SPACING + c.STRIPE_LENGTH, 0.0, lane.length)
            if abs(start - end) > 0.5 * c.STRIPE_LENGTH:
                (x0, y0), (x1, y1) = point_at(lane, start, across), point_at(lane, end, across)
                _paint_line(
                    image,
                    camera.paint,
                    *(int((x0 - left) * camera.scaling), int((y0 - top) * camera.scaling)),
                    *(int((x1 - left) * camera.scaling), int((y1 - top) * camera.scaling)),
                )


@kernel
def _paint_line(image: Array, grey: int, x: int, y: int, end_x: int, end_y: int) -> None:
    """Bresenham's line, both ends included."""
    width, height = abs(end_x - x), abs(end_y - y)
    step_x, step_y = 1 if x < end_x else -1, 1 if y < end_y else -1
    error = width // 2 if width > height else -(height // 2)
    for _ in range(max(width, height) + 1):
        if 0 <= x < image.shape[0] and 0 <= y < image.shape[1]:
            image[x, y] = grey
        before = error
        if before > -width:
            error, x = error - height, x + step_x
        if before < height:
            error, y = error + width, y + step_y


@kernel
def _paint_car(image: Array, sprite: Integers, centre_x: int, centre_y: int, degrees: float) -> None:
    """Turn a square sprite, by the nearest pixel in 16.16 fixed point. The angle is rounded to float32."""
    side = len(sprite)
    left, top = _top_left(centre_x, centre_y, side, degrees)
    degrees = np.float64(np.float32(degrees))
    sin, cos = math.sin(degrees * _RADIANS_A_DEGREE), math.cos(degrees * _RADIANS_A_DEGREE)
    if degrees % 90 == 0:
        sin, cos, size = np.rint(sin), np.rint(cos), side
        across, down = int(cos) << 16, int(sin) << 16
        start_x, start_y = ((side - 1) * int(1 - cos + sin)) << 15, ((side - 1) * int(1 - cos - sin)) << 15
    else:
        size = int(abs(cos * side) + abs(sin * side))
        across, down = int(cos * 65536), int(sin * 65536)
        start_x = (side << 15) - int(cos * ((size - 1) << 15)) + down * (size // 2)
        start_y = (side << 15) - int(sin * ((size - 1) << 15)) - across * (size // 2)
    for x in range(max(-left, 0), min(size, image.shape[0] - left)):
        for y in range(max(-top, 0), min(size, image.shape[1] - top)):
            from_x, from_y = (start_x + across * x - down * y) >> 16, (start_y + down * x + across * y) >> 16
            if 0 <= from_x < side and 0 <= from_y < side and sprite[from_x, from_y] >= 0:
                image[left + x, top + y] = sprite[from_x, from_y]


@kernel
def _top_left(centre_x: int, centre_y: int, side: int, degrees: float) -> tuple[int, int]:
    """The corner of the box about a turned sprite. pygame's vectors snap to right angles."""
    angle = (degrees * math.pi / 180) % math.tau
    sin, cos = math.sin(angle), math.cos(angle)
    if (angle + _RIGHT_ANGLE_TOLERANCE) % (math.pi / 2) < 2 * _RIGHT_ANGLE_TOLERANCE:
        sin, cos = np.rint(sin), np.rint(cos)
    half = side / 2
    least_x = min(min(0.0, cos * side), min(cos * side + sin * side, sin * side))
    most_y = max(max(0.0, sin * side), max(sin * side - cos * side, -cos * side))
    shift_x, shift_y = cos * half + sin * half - half, sin * half - cos * half + half
    return int(centre_x - half + least_x - shift_x), int(centre_y - half - most_y + shift_y)
