"""Where a point lies on a road network."""

import math

from reinproof.simulators.highway.kernels.jit import kernel
from reinproof.simulators.highway.kernels.layout import CAR_LENGTH, LANE_WIDTH, Record, Records


@kernel
def clip(value: float, low: float, high: float) -> float:
    """As NumPy's, which keeps the sign of a zero."""
    value = low if value < low else value
    return high if value > high else value


@kernel
def dot(ax: float, ay: float, bx: float, by: float) -> float:
    """As BLAS's, whose sum starts at 0 and so is never -0."""
    return 0.0 + ax * bx + ay * by


@kernel
def norm(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)


@kernel
def away_from_zero(value: float) -> float:
    if abs(value) > 0.01:
        return value
    return 0.01 if value >= 0 else -0.01


@kernel
def wrapped(angle: float) -> float:
    turned = angle + math.pi
    return (turned if 0 <= turned < math.tau else turned % math.tau) - math.pi


@kernel
def coordinates(lane: Record, x: float, y: float) -> tuple[float, float]:
    """How far along the lane the point is, and how far to its right."""
    dx, dy = x - lane.x, y - lane.y
    if lane.radius:
        phase = lane.phase + wrapped(math.atan2(dy, dx) - lane.phase)
        return (phase - lane.phase) * lane.radius, lane.radius - norm(dx, dy)
    return dot(dx, dy, lane.along_x, lane.along_y), dot(dx, dy, lane.across_x, lane.across_y)


@kernel
def point_at(lane: Record, along: float, across: float) -> tuple[float, float]:
    if lane.radius:
        phase, radius = along / lane.radius + lane.phase, lane.radius - across
        return lane.x + radius * math.cos(phase), lane.y + radius * math.sin(phase)
    return (
        lane.x + along * lane.along_x + across * lane.across_x,
        lane.y + along * lane.along_y + across * lane.across_y,
    )


@kernel
def heading_at(lane: Record, along: float) -> float:
    return along / lane.radius + lane.phase + math.pi / 2 if lane.radius else lane.heading


@kernel
def is_on(lane: Record, along: float, across: float, margin: float) -> bool:
    return abs(across) <= LANE_WIDTH / 2 + margin and -CAR_LENGTH <= along < lane.length + CAR_LENGTH


@kernel
def is_reachable(lane: Record, car: Record) -> bool:
    along, across = coordinates(lane, car.x, car.y)
    is_near = abs(across) <= 2 * LANE_WIDTH and 0 <= along < lane.length + CAR_LENGTH
    return is_near and lane.is_forbidden == 0


@kernel
def distance_along(lane: Record, car: Record, other: Record) -> float:
    return coordinates(lane, other.x, other.y)[0] - coordinates(lane, car.x, car.y)[0]


@kernel
def _distance_from(lane: Record, along: float, across: float) -> float:
    return abs(across) + max(along - lane.length, 0.0) + max(-along, 0.0)


@kernel
def locate(lanes: Records, car: Record) -> None:
    """Set what follows from a car's pose: its direction, and the first of the lanes that are closest."""
    car.cos, car.sin = math.cos(car.heading), math.sin(car.heading)
    least = math.inf
    for index in range(len(lanes)):
        lane = lanes[index]
        along, across = coordinates(lane, car.x, car.y)
        distance = _distance_from(lane, along, across)
        if distance < least:
            distance += abs(wrapped(car.heading - heading_at(lane, along)))
            if distance < least:
                least, car.lane = distance, index


@kernel
def follow_road(lanes: Records, car: Record) -> None:
    """At the end of its target lane, a car aims for the closest lane that goes on from there."""
    ending = lanes[car.target_lane]
    along = coordinates(ending, car.x, car.y)[0]
    if not along > ending.length - CAR_LENGTH / 2:
        return
    car.roads_left = max(car.roads_left - 1, 0)
    car.destination = car.destination if car.roads_left else 0
    x, y = point_at(ending, along, 0.0)
    least = math.inf
    for index in range(len(lanes)):
        lane = lanes[index]
        if lane.source == ending.sink and (lane.siblings != ending.siblings or lane.number == ending.number):
            along, across = coordinates(lane, x, y)
            distance = _distance_from(lane, along, across)
            # The only fork is the exit, which is forbidden, and on no route.
            if distance < least and not (car.roads_left and lane.is_forbidden):
                least, car.target_lane = distance, index
