"""The teachers' view of the road, against highway-env's own objects."""

import numpy as np
import pytest

from reinproof.simulators import fast_adapter_for
from reinproof_spec.language import parse_spec
from reinproof_spec.simulators import open_simulator
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_train.driving.roads import Roads
from reinproof_train.driving.scene import BEHIND, FASTER, LEFT, RIGHT
from tests.trainers.worlds import road_spec


def environment_of(road):
    return parse_spec(road_spec().replace("two-way-v0", road), "road.rlspec").environment


@pytest.mark.parametrize(
    ("road", "lanes", "exit_lane"),
    [
        ("highway-fast-v0", 3, (-np.inf, np.inf)),
        ("two-way-v0", 2, (-np.inf, np.inf)),
        ("exit-v0", 7, (400, 500)),
    ],
)
def test_a_scene_is_what_the_library_holds(road, lanes, exit_lane):
    roads, simulator = Roads(environment_of(road), adapter_for), open_simulator(environment_of(road))
    roads.batch.reset([4, 3])
    simulator.reset(3)
    core = simulator.env.unwrapped
    for step in range(2):
        scene, ego = roads.scenes(roads.cars(step))[1], core.vehicle
        cars = [
            it for it in core.road.vehicles if it is not ego and it.position[0] > ego.position[0] - BEHIND
        ]
        accelerations = [
            car.action["acceleration"]
            if step
            else max(car.acceleration(car, *core.road.neighbour_vehicles(car)), -car.ACC_MAX)
            for car in cars
        ]
        expected = [
            (
                *car.position,
                car.velocity[0],
                acceleration * np.cos(car.heading),
                4 * car.target_lane_index[2] * (car.heading < 3),
            )
            for car, acceleration in zip(cars, accelerations, strict=True)
        ]
        assert scene.cars == pytest.approx(np.array(expected), abs=1e-9)
        assert (scene.x, scene.y, scene.speed) == (*ego.position, ego.speed)
        assert (scene.lane, scene.speed_index) == (ego.target_lane_index[2], ego.speed_index)
        assert (len(scene.rewards), scene.last_lane_open) == (lanes, exit_lane)
        roads.batch.step(np.array([FASTER, RIGHT]))
        simulator.step(RIGHT)


def test_the_compiled_step_and_the_library_give_the_same_view(trainer_workers):
    environment = environment_of("two-way-v0")

    def played(adapt):
        roads = Roads(environment, adapt)
        roads.batch.reset([0, 1, 2])
        roads.batch.step(np.array([LEFT, FASTER, LEFT]))
        roads.batch.keep(np.array([True, False, True]))
        moved, frames = roads.jittered(roads.cars(1), np.random.default_rng(0))
        return (
            type(roads.batch).__name__,
            moved,
            frames,
            roads.batch.step(np.array([RIGHT, LEFT])).observation,
        )

    compiled, library = trainer_workers.map(played, [fast_adapter_for, adapter_for])
    assert (compiled[0], library[0]) == ("CompiledBatch", "ListedBatch")
    assert all(map(np.array_equal, compiled[1:], library[1:]))
