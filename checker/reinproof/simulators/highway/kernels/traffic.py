"""Whole roads, a row of cars each."""

from numba import float64, int64

from reinproof.simulators.highway.kernels.drivers import drive_ego, drive_traffic, obey
from reinproof.simulators.highway.kernels.jit import LANES, ROADS, RULES, entry_point
from reinproof.simulators.highway.kernels.lanes import coordinates, is_on, locate
from reinproof.simulators.highway.kernels.layout import CAR_LENGTH, CAR_WIDTH, LANE_WIDTH, SIGHT, Records
from reinproof.simulators.highway.kernels.physics import are_close, collide, move
from reinproof_spec.arrays import Floats, Integers


@entry_point(LANES, RULES, float64[::1], ROADS, int64[::1])
def advance(lanes: Records, rules: Records, speeds: Floats, roads: Records, commands: Integers) -> None:
    """One step of the policy. In each frame everyone decides, then everyone moves, and then they collide."""
    rule = rules[0]
    for row in range(len(roads)):
        cars = roads[row]
        obey(lanes, cars[0], speeds, commands[row])
        for _ in range(rule.frames):
            drive_ego(lanes, cars[0])
            for index in range(1, len(cars)):
                if not cars[index].crashed:
                    drive_traffic(lanes, cars, index, rule.traffic_changes_lane)
                cars[index].timer += rule.frame_seconds
            for index in range(len(cars)):
                move(cars[index], rule.frame_seconds)
                locate(lanes, cars[index])
            for index in range(len(cars) if rule.traffic_collides else 1):
                for other in range(index + 1, len(cars)):
                    if are_close(cars[index], cars[other], rule.frame_seconds):
                        collide(cars[index], cars[other], rule.frame_seconds)


@entry_point(LANES, ROADS)
def place(lanes: Records, roads: Records) -> None:
    for row in range(len(roads)):
        for index in range(roads.shape[1]):
            locate(lanes, roads[row, index])


@entry_point(LANES, ROADS, float64[:, ::1])
def survey(lanes: Records, roads: Records, out: Floats) -> None:
    """For each ego, the derived states `on_road` and `gap_ahead`."""
    for row in range(len(roads)):
        ego = roads[row, 0]
        lane, gap = lanes[ego.lane], SIGHT
        own, offset = coordinates(lane, ego.x, ego.y)
        for index in range(1, roads.shape[1]):
            along, across = coordinates(lane, roads[row, index].x, roads[row, index].y)
            if abs(across) <= (LANE_WIDTH + CAR_WIDTH) / 2 and along >= own:
                gap = min(gap, along - own - CAR_LENGTH)
        out[row, 0], out[row, 1] = is_on(lane, own, offset, 0.0), gap
