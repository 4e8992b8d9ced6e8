"""The network that dqn, ddpg and the searches train."""

from pathlib import Path

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, Network, RandomAction, RewardQuery
from reinproof_train import config
from reinproof_train.control.actor import Actor
from reinproof_train.control.off_policy import Ddpg, Dqn
from reinproof_train.control.search import FilterSearch, Search
from reinproof_train.method import Method, Task
from reinproof_train.networks import to_onnx


class ControlTrainee:
    def __init__(self, task: Task, settings: config.Config, config_path: Path, device: str) -> None:
        first = settings.phase[0]
        *earlier, last, action = (stage for stage in task.spec.policy if not isinstance(stage, RandomAction))
        if not isinstance(last, Network) or any(isinstance(stage, Network) for stage in earlier):
            raise InputError(f"{first.method} trains one network, just before the action", last.place)
        wanted = {"dqn": Action("argmax"), "ddpg": Action("rescaled")}.get(first.method)
        if wanted and action != wanted:
            cause = f"{first.method} needs (action {wanted.kind}) in {task.spec.path}"
            raise config.config_error(config_path, "phase[0].method", cause)
        self._task, self._config_path = task, config_path
        self._actor = Actor(task, settings.network.hidden, squashed=isinstance(first, config.Ddpg)).to(device)

    def method(self, phase: config.Phase) -> Method:
        match phase, self._task.spec.query:
            case config.Dqn() as dqn, _:
                return Dqn(dqn, self._task, self._actor)
            case config.Ddpg() as ddpg, _:
                return Ddpg(ddpg, self._task, self._actor)
            case config.Search() as search, RewardQuery() as query:
                return Search(search, self._task, query, self._actor)
            case config.FilterSearch() as filtered, RewardQuery() as query:
                return FilterSearch(filtered, self._task, query, self._actor)
        cause = f"{phase.method} raises a reward bound, but {self._task.spec.path} has no certify-reward"
        raise config.config_error(self._config_path, "phase[0].method", cause)

    def export(self) -> list[bytes]:
        return [to_onnx(self._actor, self._actor.size, ["output"])]
