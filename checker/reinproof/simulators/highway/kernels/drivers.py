"""What each driver decides: the ego's controllers, and the traffic's IDM and MOBIL."""

import math

import numpy as np

from reinproof.simulators.highway.kernels import layout as c
from reinproof.simulators.highway.kernels.jit import kernel
from reinproof.simulators.highway.kernels.lanes import (
    away_from_zero,
    clip,
    coordinates,
    distance_along,
    dot,
    follow_road,
    heading_at,
    is_on,
    is_reachable,
    wrapped,
)
from reinproof.simulators.highway.kernels.layout import Record, Records
from reinproof_spec.arrays import Floats

_NOBODY = -1
_BRAKING_SCALE = 2 * math.sqrt(c.COMFORTABLE_ACCELERATION * c.COMFORTABLE_BRAKING)


@kernel
def shift_gear(ego: Record, target_speeds: Floats, change: int) -> None:
    """Aim `change` places from the target speed that is nearest to the actual one."""
    top = len(target_speeds) - 1.0
    share = (ego.speed - target_speeds[0]) / (target_speeds[-1] - target_speeds[0])
    ego.speed_index = int(clip(clip(np.rint(share * top), 0.0, top) + change, 0.0, top))
    ego.target_speed = target_speeds[ego.speed_index]


@kernel
def obey(lanes: Records, ego: Record, target_speeds: Floats, command: int) -> None:
    follow_road(lanes, ego)
    if command >= c.FASTER:
        shift_gear(ego, target_speeds, 2 * int(command == c.FASTER) - 1)
    elif command != c.IDLE:
        side, target = command - c.IDLE, lanes[ego.target_lane]
        if 0 <= target.number + side < target.siblings and is_reachable(lanes[ego.target_lane + side], ego):
            ego.target_lane += side


@kernel
def drive_ego(lanes: Records, ego: Record) -> None:
    follow_road(lanes, ego)
    ego.steering = _steering(lanes[ego.target_lane], ego)
    ego.acceleration = c.SPEED_GAIN * (ego.target_speed - ego.speed)


@kernel
def drive_traffic(lanes: Records, cars: Records, index: int, changes_lane: int) -> None:
    car = cars[index]
    follow_road(lanes, car)
    if changes_lane and car.lane != car.target_lane:
        _give_way(lanes, cars, index)
    elif changes_lane and car.timer > c.DECISION_SECONDS:
        car.timer = 0.0
        _choose_lane(lanes, cars, index)
    car.steering = _steering(lanes[car.target_lane], car)
    acceleration = _idm(lanes, cars, index, _neighbours(lanes[car.lane], cars, index)[0], car.exponent)
    if car.lane != car.target_lane:
        leader = _neighbours(lanes[car.target_lane], cars, index)[0]
        acceleration = min(acceleration, _idm(lanes, cars, index, leader, car.exponent))
    car.acceleration = clip(acceleration, -c.MAX_ACCELERATION, c.MAX_ACCELERATION)


@kernel
def _steering(target: Record, car: Record) -> float:
    """Two proportional controllers: the offset from the lane sets a heading, and that sets the wheels."""
    along, across = coordinates(target, car.x, car.y)
    speed = away_from_zero(car.speed)
    approach = math.asin(clip(-c.LATERAL_GAIN * across / speed, -1.0, 1.0))
    heading = heading_at(target, along + car.speed * c.PURSUIT_SECONDS)
    heading += clip(approach, -math.pi / 4, math.pi / 4)
    yaw_rate = c.HEADING_GAIN * wrapped(heading - car.heading)
    slip = math.asin(clip(c.CAR_LENGTH / 2 / speed * yaw_rate, -1.0, 1.0))
    return clip(math.atan(2 * math.tan(slip)), -c.MAX_STEERING, c.MAX_STEERING)


@kernel
def _neighbours(lane: Record, cars: Records, index: int) -> tuple[int, int]:
    """The cars that would lead and follow this one on the lane."""
    own = coordinates(lane, cars[index].x, cars[index].y)[0]
    leader, follower, ahead, behind = _NOBODY, _NOBODY, math.inf, -math.inf
    for other in range(len(cars)):
        along, across = coordinates(lane, cars[other].x, cars[other].y)
        if other != index and is_on(lane, along, across, 1.0):
            if own <= along <= ahead:
                leader, ahead = other, along
            elif behind < along < own:
                follower, behind = other, along
    return leader, follower


@kernel
def _desired_gap(car: Record, leader: Record) -> float:
    closing_x = car.speed * car.cos - leader.speed * leader.cos
    closing_y = car.speed * car.sin - leader.speed * leader.sin
    closing = dot(closing_x, closing_y, car.cos, car.sin)
    return c.JAM_DISTANCE + car.speed * c.HEADWAY_SECONDS + car.speed * closing / _BRAKING_SCALE


@kernel
def _idm(lanes: Records, cars: Records, index: int, leader: int, exponent: float) -> float:
    """A car's acceleration behind `leader`. A driver supposes that the others share its own exponent."""
    car = cars[index]
    lane = lanes[car.lane]
    wanted = abs(away_from_zero(clip(car.target_speed, 0.0, lane.speed_limit)))
    acceleration = c.COMFORTABLE_ACCELERATION * (1 - math.pow(max(car.speed, 0.0) / wanted, exponent))
    if leader != _NOBODY:
        crowding = _desired_gap(car, cars[leader]) / away_from_zero(distance_along(lane, car, cars[leader]))
        acceleration -= c.COMFORTABLE_ACCELERATION * (crowding * crowding)
    return acceleration


@kernel
def _give_way(lanes: Records, cars: Records, index: int) -> None:
    """Abandon a change of lane if a car close ahead is moving into the same one."""
    car = cars[index]
    for other in range(len(cars)):
        rival = cars[other]
        is_joining = other != index and rival.lane != car.target_lane == rival.target_lane
        if is_joining and 0 < distance_along(lanes[car.lane], car, rival) < _desired_gap(car, rival):
            car.target_lane = car.lane
            return


@kernel
def _choose_lane(lanes: Records, cars: Records, index: int) -> None:
    """Move to a lane that is faster, unless its follower would have to brake hard. The right one wins."""
    car = cars[index]
    own = lanes[car.lane]
    staying = _idm(lanes, cars, index, _neighbours(own, cars, index)[0], car.exponent)
    for side in range(-1, 2, 2):
        if not (0 <= own.number + side < own.siblings and abs(car.speed) >= 1):
            continue
        lane = lanes[car.lane + side]
        leader, follower = _neighbours(lane, cars, index)
        imposed = 0.0 if follower == _NOBODY else -_idm(lanes, cars, follower, index, car.exponent)
        gain = _idm(lanes, cars, index, leader, car.exponent) - staying
        if is_reachable(lane, car) and imposed <= c.MOST_IMPOSED_BRAKING and gain >= c.LEAST_GAIN:
            car.target_lane = car.lane + side
