"""TASC as printed in "Certifying Safety in Reinforcement Learning under Adversarial Perturbation Attacks".

It climbs a grid of radii, bounds each action's score on its own with auto_LiRPA, and expands new actions
depth first, one node at a time. It keeps its tree from one radius to the next, and steps highway-env
itself, through our snapshots.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx
import torch
from torch import nn

from benchmarks.peers.highway_tree import HighwayTree
from benchmarks.peers.perceptron import read_perceptron, read_weights
from testkit.lirpa import Lirpa, auto_lirpa

ActionSet = Callable[[np.ndarray, float], list[int]]
"""The actions that may be chosen at a flat input of the policy, under an l-inf radius."""


@dataclass
class Certified:
    """The last radius of the grid that was certified, and the CPU time and steps spent by then."""

    radius: float | None = None
    seconds: float = 0.0
    steps: int = 0


def paper_tasc(tree: HighwayTree, controller, action_set: ActionSet, horizon, grid, timeout) -> Certified:
    began = time.process_time()

    def is_safe(path, radius):
        if time.process_time() - began > timeout:
            return False
        step = tree.visit(path)
        if step.state["crashed"] or step.terminated or len(path) == horizon:
            return not step.state["crashed"]
        observations = [tree.visit(path[:depth]).observation for depth in range(len(path) + 1)]
        inputs = controller.inputs(observations, path)
        actions = action_set(inputs, radius) if radius else [controller.act(inputs)]
        return all(is_safe((*path, action), radius) for action in actions)

    certified = Certified()
    for level in count():
        if not is_safe((), radius := round(level * grid, 9)):
            break
        certified = Certified(radius, time.process_time() - began, len(tree.steps) - 1)
    return certified


def _possible(lower, upper):
    return (upper[0] >= lower[0].max()).nonzero().flatten().tolist()


def perceptron_actions(path) -> ActionSet:
    network = read_perceptron(path)
    q = Lirpa(network, torch.zeros(1, network[0].in_features))
    return lambda inputs, radius: _possible(*q.bounds(torch.tensor(inputs[None]).float(), radius))


class _Perception(nn.Module):
    def __init__(self, driver):
        super().__init__()
        self.encoder, self.estimator = nn.Sequential(driver.grey_filter, *driver.encoder), driver.estimator

    def forward(self, frame, recent):
        return self.estimator(torch.cat([self.encoder(frame), recent], 1))


def driver_actions(driver, path, controller, method) -> ActionSet:
    """A box around a `Driver`'s perceived state by `method`, widened to a ball, and then CROWN on Q."""
    weights = read_weights(onnx.load(path).graph)
    driver.load_state_dict(dict(zip(driver.state_dict(), weights.values(), strict=True)))
    perceive, library = _Perception(driver).eval(), auto_lirpa()

    def split(inputs):
        values = torch.tensor(inputs).float()
        frame = values[controller.perturbable][-controller.frame_size :]
        return frame.reshape(1, *driver.frame_shape), values[~controller.perturbable][None]

    with warnings.catch_warnings(action="ignore"):
        perception = library.BoundedModule(perceive, split(np.zeros(controller.input_size)))
    q = Lirpa(driver.q, torch.zeros(1, driver.estimate_size))

    @torch.no_grad()
    def action_set(inputs, radius):
        frame, recent = split(inputs)
        ball = library.BoundedTensor(frame, library.PerturbationLpNorm(norm=np.inf, eps=radius))
        lower, upper = perception.compute_bounds(x=(ball, recent), method=method)
        state = perceive(frame, recent)
        return _possible(
            *q.bounds(state, max(float(torch.maximum(upper - state, state - lower).max()), 1e-12))
        )

    return action_set
