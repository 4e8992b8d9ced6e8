"""Guesses which steps a search will ask for next, for a simulator that has to be replayed.

No bound excludes the action that the policy takes with no attack. So a proof that needs a state also needs
the policy's own run from there.
"""

import pickle
import uuid
from collections.abc import Sequence
from functools import cached_property, partial

from reinproof_spec.controller import Controller
from reinproof_spec.executors import worker_state
from reinproof_spec.frame_stack import FrameStack
from reinproof_spec.simulators import Request
from reinproof_spec.simulators.simulator import Step
from reinproof_spec.simulators.visits import Guide
from reinproof_spec.smoothing import SmoothedPolicy

# A guide goes as far as a few times the replay before it, so a search that turns away loses little.
_TIMES_THE_REPLAY, _LEAST_AHEAD = 4, 16


class PolicyGuides:
    def __init__(self, policy: FrameStack) -> None:
        self._policy, self._identity = policy, uuid.uuid4().bytes

    def __call__(self, node: Request) -> Guide:
        return partial(_act, self._identity, self._pickled, _TIMES_THE_REPLAY * len(node[1]) + _LEAST_AHEAD)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self._policy)


def _act(
    identity: bytes, pickled: bytes, last_depth: int, actions: tuple[int, ...], trail: Sequence[Step]
) -> int | None:
    policy: Controller | SmoothedPolicy = worker_state().cache.get(
        "guide", identity, partial(pickle.loads, pickled)
    )
    recent = trail[-policy.frames :]
    if len(actions) >= last_depth or len(recent) < min(policy.frames, len(actions) + 1):
        return None
    inputs = policy.inputs([it.observation for it in recent], actions, [it.state for it in recent])
    if isinstance(policy, SmoothedPolicy):  # with no noise, which is near its median
        medians = policy.smoothed(policy.centers(inputs))
        return policy.controller.act(policy.controller_inputs(inputs, medians))
    return policy.act(inputs)
