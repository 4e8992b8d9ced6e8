"""How cars move, by the kinematic bicycle model, and collide, by the separating axis test."""

import math

from reinproof.simulators.highway.kernels.jit import kernel
from reinproof.simulators.highway.kernels.lanes import dot, norm
from reinproof.simulators.highway.kernels.layout import CAR_LENGTH, CAR_WIDTH, MAX_SPEED, Record

_DIAGONAL = math.sqrt(CAR_LENGTH**2 + CAR_WIDTH**2)


@kernel
def move(car: Record, seconds: float) -> None:
    if car.crashed:
        car.steering, car.acceleration = 0.0, -car.speed
    if car.speed > MAX_SPEED:
        car.acceleration = min(car.acceleration, MAX_SPEED - car.speed)
    elif car.speed < -MAX_SPEED:
        car.acceleration = max(car.acceleration, -MAX_SPEED - car.speed)
    slip = math.atan(0.5 * math.tan(car.steering))
    car.x += car.speed * math.cos(car.heading + slip) * seconds
    car.y += car.speed * math.sin(car.heading + slip) * seconds
    if car.has_impact:
        car.x, car.y = car.x + car.impact_x, car.y + car.impact_y
        car.crashed, car.has_impact, car.impact_x, car.impact_y = 1, 0, 0.0, 0.0
    car.heading += car.speed * math.sin(slip) / (CAR_LENGTH / 2) * seconds
    car.speed += car.acceleration * seconds


@kernel
def are_close(first: Record, second: Record, seconds: float) -> bool:
    reach, dx = _DIAGONAL + first.speed * seconds, second.x - first.x
    return abs(dx) <= reach and norm(dx, second.y - first.y) <= reach


@kernel
def collide(first: Record, second: Record, seconds: float) -> None:
    """Cars that overlap have crashed. Those that will within the frame are given pushes that part them."""
    drift_x = first.speed * first.cos * seconds - second.speed * second.cos * seconds
    drift_y = first.speed * first.sin * seconds - second.speed * second.sin * seconds
    overlap, will_overlap = True, True
    depth, axis_x, axis_y = math.inf, 0.0, 0.0
    for edge in range(8):
        car = first if edge < 4 else second
        (x0, y0), (x1, y1) = _corner(car, edge % 4), _corner(car, (edge + 1) % 4)
        length = norm(y0 - y1, x1 - x0)
        normal_x, normal_y = (y0 - y1) / length, (x1 - x0) / length
        low, high = _shadow(first, normal_x, normal_y)
        other_low, other_high = _shadow(second, normal_x, normal_y)
        overlap = overlap and not (other_low - high if low < other_low else low - other_high) > 0
        drift = dot(normal_x, normal_y, drift_x, drift_y)
        low, high = (low + drift, high) if drift < 0 else (low, high + drift)
        gap = other_low - high if low < other_low else low - other_high
        will_overlap = will_overlap and not gap > 0
        if not (overlap or will_overlap):
            return
        if abs(gap) < depth:
            depth, axis_x, axis_y = abs(gap), normal_x, normal_y
    if will_overlap:
        (x0, y0), (x1, y1) = _centre(first), _centre(second)
        push = depth if dot(x0 - x1, y0 - y1, axis_x, axis_y) > 0 else -depth
        first.has_impact, first.impact_x, first.impact_y = 1, push * axis_x / 2, push * axis_y / 2
        second.has_impact, second.impact_x, second.impact_y = 1, -first.impact_x, -first.impact_y
    if overlap:
        first.crashed = second.crashed = 1


@kernel
def _corner(car: Record, number: int) -> tuple[float, float]:
    forward = CAR_LENGTH / 2 if number >= 2 else -CAR_LENGTH / 2
    right = CAR_WIDTH / 2 if 1 <= number <= 2 else -CAR_WIDTH / 2
    return dot(car.cos, -car.sin, forward, right) + car.x, dot(car.sin, car.cos, forward, right) + car.y


@kernel
def _centre(car: Record) -> tuple[float, float]:
    """The mean of the corners, which rounding can move off the car's position."""
    total_x = total_y = 0.0
    for number in range(4):
        x, y = _corner(car, number)
        total_x, total_y = total_x + x, total_y + y
    return total_x / 4, total_y / 4


@kernel
def _shadow(car: Record, axis_x: float, axis_y: float) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for number in range(4):
        x, y = _corner(car, number)
        place = dot(x, y, axis_x, axis_y)
        low, high = min(low, place), max(high, place)
    return low, high
