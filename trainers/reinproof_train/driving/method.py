"""What the image methods share."""

from abc import abstractmethod
from collections.abc import Iterable

from torch import nn

from reinproof_train.driving.driver import Driver
from reinproof_train.driving.episodes import BehaviourPolicy, play_round
from reinproof_train.method import Figures, GradientMethod, Round, Settings, Task
from reinproof_train.replay_buffer import Columns


class DrivingMethod(GradientMethod[Settings]):
    def __init__(self, settings: Settings, task: Task, driver: Driver) -> None:
        super().__init__(settings, self.trained(driver))
        self.task, self.driver = task, driver

    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.parameters()

    @abstractmethod
    def behaviour(self, current: Round) -> BehaviourPolicy:
        """The policy that collects this round's episodes."""

    def play(self, current: Round) -> tuple[Columns, Figures]:
        return play_round(self.task, self.driver, self.settings.episodes, self.behaviour(current), current)
