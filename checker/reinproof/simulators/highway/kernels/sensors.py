"""What the ego measures: the nearest cars' kinematics, and times to collision."""

import math

from numba import boolean, float32, float64

from reinproof.simulators.highway.kernels.jit import LANES, ROADS, entry_point, kernel
from reinproof.simulators.highway.kernels.lanes import (
    away_from_zero,
    coordinates,
    distance_along,
    dot,
    heading_at,
    norm,
    wrapped,
)
from reinproof.simulators.highway.kernels.layout import CAR_LENGTH, SIGHT, Record, Records
from reinproof_spec.arrays import Array, Booleans, Floats


@entry_point(LANES, ROADS, boolean, boolean, float64[:, :, ::1])
def measure(lanes: Records, roads: Records, sees_behind: bool, sorts: bool, out: Floats) -> None:
    """Fill [roads, cars, FEATURES], which starts as zeros, with each ego and the first cars that it sees."""
    for row in range(len(roads)):
        cars = roads[row]
        ego = cars[0]
        _describe(lanes, ego, out[row, 0])
        last = (-1.0, 0)
        for slot in range(1, out.shape[1]):
            best = (math.inf, 0)
            for index in range(1, len(cars)):
                distance = distance_along(lanes[ego.lane], ego, cars[index])
                rank = (abs(distance) if sorts else 0.0, index)
                if _precedes(last, rank) and _precedes(rank, best):
                    is_near = norm(cars[index].x - ego.x, cars[index].y - ego.y) < SIGHT
                    if is_near and (sees_behind or distance > -2 * CAR_LENGTH):
                        best = rank
            if not best[1]:
                break
            _describe(lanes, cars[best[1]], out[row, slot])
            last = best


@kernel
def _precedes(first: tuple[float, int], second: tuple[float, int]) -> bool:
    return first[0] < second[0] or (first[0] == second[0] and first[1] < second[1])


@kernel
def _describe(lanes: Records, car: Record, out: Floats) -> None:
    lane = lanes[car.lane]
    along, across = coordinates(lane, car.x, car.y)
    out[0], out[1], out[2], out[3], out[4] = 1.0, car.x, car.y, car.speed * car.cos, car.speed * car.sin
    out[5], out[6], out[7] = car.heading, car.cos, car.sin
    dx, dy = lanes[car.destination].end_x - car.x, lanes[car.destination].end_y - car.y
    if car.roads_left and (dx or dy):
        out[8], out[9] = dx / norm(dx, dy), dy / norm(dx, dy)
    out[10], out[11], out[12] = along, across, wrapped(car.heading - heading_at(lane, along))


@entry_point(LANES, ROADS, float64[::1], boolean[:, ::1], float64, float32[:, :, :, ::1])
def time_collisions(
    lanes: Records, roads: Records, speeds: Floats, connected: Booleans, period: float, out: Array
) -> None:
    """Fill [roads, 3 speeds, 3 lanes, times], about the ego's own, which starts as zeros.

    A car's centre marks 1 when the ego would reach it, and its bumpers 0.5. Off the road all is 1.
    """
    for row in range(len(roads)):
        ego = roads[row, 0]
        own = lanes[ego.lane]
        for cell in range(9):
            times, number = out[row, cell // 3, cell % 3], own.number + cell % 3 - 1
            speed = speeds[min(max(ego.speed_index + cell // 3 - 1, 0), len(speeds) - 1)]
            if not 0 <= number < own.siblings:
                for time in range(len(times)):
                    times[time] = 1.0
                continue
            for index in range(1, roads.shape[1]):
                car = roads[row, index]
                in_lane = lanes[car.lane].number == number or lanes[car.lane].siblings != own.siblings
                if in_lane and speed != car.speed and connected[ego.lane, car.lane]:
                    closing = away_from_zero(speed - car.speed * dot(car.cos, car.sin, ego.cos, ego.sin))
                    _mark(times, distance_along(own, ego, car), closing, period)


@kernel
def _mark(times: Array, distance: float, closing: float, period: float) -> None:
    for part in range(-1, 2):
        periods, cost = (distance + part * CAR_LENGTH) / closing / period, 0.5 if part else 1.0
        if periods >= 0:
            for time in range(int(periods), min(math.ceil(periods) + 1, len(times))):
                times[time] = max(times[time], cost)
