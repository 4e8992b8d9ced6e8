"""Translates the objects of highway-env: an environment to a blueprint, and vehicles to cars and back."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from highway_env.envs import HighwayEnvFast
from highway_env.envs.common import observation as observations
from highway_env.road.lane import CircularLane, LineType
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.controller import MDPVehicle

from reinproof.simulators.highway.allow_list import ROADS, require_allowed
from reinproof.simulators.highway.blueprint import Blueprint, Images, Kinematics, TimesToCollision
from reinproof.simulators.highway.kernels import layout
from reinproof.simulators.highway.kernels.layout import Records
from reinproof.simulators.mismatch import MismatchError, Trace, trace_of
from reinproof_spec.arrays import Integers
from reinproof_spec.simulators.simulator import Simulator
from reinproof_spec.simulators.trials import play

_COMMANDS = ("LANE_LEFT", "IDLE", "LANE_RIGHT", "FASTER", "SLOWER")
_LINES = {LineType.NONE: layout.NO_LINE, LineType.STRIPED: layout.STRIPED_LINE}
_SCALINGS = (0.5, 6.5)  # pixels a metre. Beyond these a car vanishes, or a line is two pixels wide
_TRANSPARENT = (1, 2, 3)  # a colour that no car has


def blueprint_of(simulator: Simulator) -> Blueprint:
    """MismatchError unless it is on the allow-list. The simulator has been reset."""
    adapter, core = simulator.adapter, cast(Any, simulator.env.unwrapped)
    require_allowed(adapter, core)
    config, road = core.config, ROADS[type(core)]
    frequency = config["simulation_frequency"]
    rules = (
        1 / frequency,
        frequency // config["policy_frequency"],
        road == "highway",
        type(core) is not HighwayEnvFast,
    )
    return Blueprint(
        road,
        dict(config),
        read_lanes(core.road.network),
        np.array([rules], layout.RULES),
        len(core.road.vehicles),
        np.array(core.vehicle.target_speeds, np.float64),
        np.array([_COMMANDS.index(name) for _, name in sorted(core.action_type.actions.items())]),
        adapter.time_limit(simulator.env),
        _view(core),
        simulator.observation_space.shape,
        adapter.environment.states,
    )


def traces(simulator: Simulator, seed: int, actions: Sequence[int]) -> Iterator[Trace]:
    for step in play(simulator, seed, actions):
        yield trace_of(read_cars(simulator.env.unwrapped), step)


def read_cars(core: Any) -> Records:
    numbers = {index: number for number, index in enumerate(core.road.network.lanes_dict())}
    cars = []
    for car in core.road.vehicles:
        route, impact = getattr(car, "route", None), car.impact
        cars.append(
            (
                *(
                    *car.position.tolist(),
                    car.heading,
                    math.cos(car.heading),
                    math.sin(car.heading),
                    car.speed,
                ),
                *(car.action["steering"], car.action["acceleration"], car.target_speed),
                *(
                    getattr(car, "timer", 0),
                    getattr(car, "DELTA", 0),
                    *((0, 0) if impact is None else impact),
                ),
                *(numbers[car.lane_index], numbers[car.target_lane_index], getattr(car, "speed_index", 0)),
                *(len(route or ()), numbers[*route[-1][:2], route[-1][2] or 0] if route else 0),
                *(impact is not None, car.crashed),
            )
        )
    return np.array(cars, layout.CAR)


def write_cars(core: Any, cars: Records) -> None:
    """Set all that a step changes."""
    lanes = list(core.road.network.lanes_dict().items())
    for car, values in zip(core.road.vehicles, cars.tolist(), strict=True):
        x, y, car.heading, _, _, car.speed, steering, acceleration, target_speed, timer, _, *rest = values
        impact_x, impact_y, lane, target_lane, speed_index, roads_left, _, has_impact, crashed = rest
        car.position, car.action = np.array([x, y]), {"steering": steering, "acceleration": acceleration}
        (car.lane_index, car.lane), car.target_lane_index = lanes[lane], lanes[target_lane][0]
        car.impact, car.crashed = np.array([impact_x, impact_y]) if has_impact else None, bool(crashed)
        if car is core.vehicle:
            car.speed_index, car.target_speed = speed_index, car.target_speeds[speed_index]
        else:
            car.timer, car.target_speed = timer, target_speed
            car.route = car.route and car.route[len(car.route) - roads_left :]


def read_lanes(network: Any) -> Records:
    lanes, rows = network.lanes_dict(), []
    nodes = list(dict.fromkeys(node for index in lanes for node in index[:2]))
    for (source, sink, number), lane in lanes.items():
        if isinstance(lane, CircularLane):
            shape = (*lane.center, 0, 0, 0, 0, 0, lane.radius, lane.start_phase)
        else:
            shape = (*lane.start, *lane.direction, *lane.direction_lateral, lane.heading, 0, 0)
        rows.append(
            (
                *(*shape, lane.length, lane.speed_limit, *lane.position(lane.length, 0)),
                *(nodes.index(source), nodes.index(sink), number, len(network.graph[source][sink])),
                *(lane.forbidden, *(_LINES.get(line, layout.SOLID_LINE) for line in lane.line_types)),
            )
        )
    return np.array(rows, layout.LANE)


def _view(core: Any) -> Kinematics | TimesToCollision | Images:
    observer, network = core.observation_type, core.road.network
    if isinstance(observer, observations.GrayscaleObservation):
        return _images(observer)
    if isinstance(observer, observations.TimeToCollisionObservation):
        lanes = network.lanes_dict()
        connected = [[network.is_connected_road(own, other, depth=3) for other in lanes] for own in lanes]
        return TimesToCollision(np.array(connected), 1 / core.config["policy_frequency"])
    is_exit = isinstance(observer, observations.ExitObservation)
    return Kinematics(
        list(observer.features),
        (core.config["observation"].get("features_range") or None) if observer.normalize else {},
        clips=bool(observer.clip),
        is_absolute=bool(observer.absolute),
        sees_behind=bool(observer.see_behind),
        sees_intentions=bool(observer.observe_intentions),
        sorts=is_exit or observer.order == "sorted",
        shuffles=observer.order == "shuffled",
        x_origin=network.get_lane(("1", "2", -1)).start[0] if is_exit else None,
    )


def _images(observer: Any) -> Images:
    """The library draws each kind of car once, and the kernel turns and places the picture."""
    import pygame
    from highway_env.road.graphics import WorldSurface
    from highway_env.vehicle.graphics import VehicleGraphics

    screen = observer.viewer.sim_surface
    scaling, (ahead, above) = screen.scaling, screen.centering_position[:2]
    if not _SCALINGS[0] <= scaling <= _SCALINGS[1]:
        raise MismatchError(f"the compiled step draws at a scaling from {_SCALINGS[0]} to {_SCALINGS[1]}")

    def greys(colours: Any) -> Integers:
        return np.dot(np.array(colours, np.uint8), observer.weights).clip(0, 255).astype(np.int64)

    side, sprites = screen.pix(layout.CAR_LENGTH + 2), []
    for kind, crashed in ((IDMVehicle, False), (MDPVehicle, False), (IDMVehicle, True)):
        canvas = WorldSurface((side, side), 0, pygame.Surface((side, side)))
        canvas.scaling = scaling
        canvas.fill(_TRANSPARENT)
        car = kind(None, [(math.ceil(side / 2) + 0.5) / scaling] * 2)
        car.crashed = crashed
        VehicleGraphics.display(car, canvas, offscreen=True)
        colours = pygame.surfarray.array3d(canvas)
        sprites.append(np.where((colours == _TRANSPARENT).all(2), -1, greys(colours)))
    offsets = (ahead * screen.get_width() / scaling, above * screen.get_height() / scaling)
    camera = (scaling, *offsets, *greys([[screen.GREY, screen.WHITE]])[0])
    return Images(np.array([camera], layout.CAMERA), np.array(sprites))
