"""The true state of a batch of highway episodes, compiled or on the library, for the trainers' teachers."""

from typing import Any, cast

import numpy as np

from reinproof.simulators.highway import library
from reinproof.simulators.highway.batch import CompiledBatch
from reinproof.simulators.highway.kernels import layout, traffic
from reinproof.simulators.highway.kernels.layout import Records
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.simulators.batch import BatchSimulator, ListedBatch


def cars_of(batch: BatchSimulator) -> Records:
    """A copy, with a row for each running episode."""
    if isinstance(batch, CompiledBatch):
        return batch.cars.copy()
    return np.stack([library.read_cars(core) for core in _cores(batch)])


def draw(batch: BatchSimulator, roads: Records) -> Array:
    """Each episode's newest image, if its cars stood where `roads` has them."""
    if isinstance(batch, CompiledBatch):
        return batch.draw(roads)
    images = []
    for core, cars in zip(_cores(batch), roads, strict=True):
        vehicles = core.road.vehicles
        positions = [vehicle.position for vehicle in vehicles]
        for vehicle, car in zip(vehicles, cars, strict=True):
            vehicle.position = np.array([car["x"], car["y"]])
        images.append(core.observation_type._render_to_grayscale())
        for vehicle, position in zip(vehicles, positions, strict=True):
            vehicle.position = position
    return np.array(images)


def next_accelerations(lanes: Records, target_speeds: Floats, roads: Records) -> Floats:
    """What each driver is about to do, if none changes lane."""
    ahead, one_frame = roads.copy(), np.array([(0, 1, False, False)], layout.RULES)
    traffic.advance(lanes, one_frame, target_speeds, ahead, np.full(len(roads), layout.IDLE))
    return ahead["acceleration"]


def _cores(batch: BatchSimulator) -> list[Any]:
    return [simulator.env.unwrapped for simulator in cast(ListedBatch, batch).running]
