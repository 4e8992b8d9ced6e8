"""Episodes side by side, with a view of their true state."""

import math
from typing import Any

import numpy as np

from reinproof.simulators import fast_adapter_for
from reinproof.simulators.highway import inspection, library
from reinproof.simulators.highway.kernels.layout import SIGHT, Records
from reinproof_spec.arrays import Array
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators import open_batch, open_simulator
from reinproof_spec.simulators.adapters import AdapterFactory
from reinproof_train.driving.scene import BEHIND, LANE_WIDTH, Scene

_JITTER_METRES = 3.0


class Roads:
    """`batch` plays the episodes, on the compiled step if that matches the library."""

    def __init__(self, environment: Environment, adapt: AdapterFactory = fast_adapter_for) -> None:
        self.batch = open_batch(environment, adapt)
        core: Any = open_simulator(environment).env.unwrapped
        config = core.config
        self._lanes = library.read_lanes(core.road.network)
        self._target_speeds = np.asarray(core.vehicle.target_speeds, np.float64)
        self._view_distance = SIGHT
        if viewer := getattr(core.observation_type, "viewer", None):
            view = viewer.config
            self._view_distance = view["screen_width"] * (1 - view["centering_position"][0]) / view["scaling"]

        widest = self._lanes[self._lanes["siblings"] == self._lanes["siblings"].max()]
        last = widest[widest["number"].argmax()]
        self._last_lane = int(last["number"])
        self._last_lane_open = (
            (last["x"], last["end_x"]) if "goal_reward" in config else (-math.inf, math.inf)
        )
        rightness = np.linspace(0, 1, self._last_lane + 1)[:, None]
        self._rewards = (
            config["high_speed_reward"] * np.linspace(0, 1, len(self._target_speeds))
            + config.get("right_lane_reward", 0) * rightness
            + config.get("left_lane_reward", 0) * (1 - rightness)
            + config.get("goal_reward", 0) * (rightness == 1)
        )

    def cars(self, step: int) -> Records:
        """A row for each running episode, which has taken this many steps."""
        cars = inspection.cars_of(self.batch)
        if not step:  # no driver has acted yet, and many are about to brake hard
            cars["acceleration"] = inspection.next_accelerations(self._lanes, self._target_speeds, cars)
        return cars

    def jittered(self, cars: Records, random: np.random.Generator) -> tuple[Records, Array]:
        """The same roads with the other cars moved along them, and their frames."""
        moved = cars.copy()
        together = random.normal(0, _JITTER_METRES, (len(cars), 1))
        moved["x"][:, 1:] += random.normal(together, _JITTER_METRES, moved[:, 1:].shape)
        return moved, inspection.draw(self.batch, moved)

    def scenes(self, cars: Records) -> list[Scene]:
        egos, others = cars[:, 0], cars[:, 1:]
        targets = self._lanes[egos["target_lane"]]
        on_ramp = targets["is_forbidden"] != 0
        lanes = np.where(on_ramp, self._last_lane, targets["number"])
        ys = np.where(on_ramp, lanes * LANE_WIDTH, egos["y"])
        motion = others["speed"] * others["cos"], others["acceleration"] * others["cos"]
        table = np.stack([others["x"], others["y"], *motion, self._lanes["y"][others["target_lane"]]], 2)
        matters = others["x"] > egos["x"][:, None] - BEHIND
        by_episode = zip(
            egos["x"], ys, egos["speed"], lanes, egos["speed_index"], table, matters, strict=True
        )
        return [
            Scene(
                x=x,
                y=y,
                speed=speed,
                lane=int(lane),
                speed_index=int(speed_index),
                target_speeds=self._target_speeds,
                rewards=self._rewards,
                last_lane_open=self._last_lane_open,
                cars=rows[kept],
                view_distance=self._view_distance,
            )
            for x, y, speed, lane, speed_index, rows, kept in by_episode
        ]
