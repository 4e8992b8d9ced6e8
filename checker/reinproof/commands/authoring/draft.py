"""The policy that `init` is about to write. It is held as text, so what is tried out is what is written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reinproof_spec.errors import InputError
from reinproof_spec.language.networks import read_network
from reinproof_spec.language.spec import GaussianNoise, Network, Stage, State
from reinproof_spec.language.stages import read_policy
from reinproof_spec.language.syntax import Document, Form, read_forms, string_literal
from reinproof_spec.models import Model
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.simulators import SimulatorFacts

NETWORK_NAME = "policy"


class Line(NamedTuple):
    form: str
    comment: str = ""


@dataclass(frozen=True)
class Draft:
    before: tuple[Line, ...] = ()  # the stages before the network
    clauses: tuple[Line, ...] = ()  # of the network's own form
    after: tuple[Line, ...] = ()  # the stages after it, down to the action
    states: tuple[State, ...] = ()  # those that the policy reads
    reference: str | None = None  # the recording's file, beside the spec

    def network(self, file: str) -> Network:
        return read_network(read_form(self._network_form(file)))

    def fit(self, model: Model, facts: SimulatorFacts, noise: Sequence[GaussianNoise] = ()) -> FittedPolicy:
        before, after = ("\n".join(line.form for line in lines) for lines in (self.before, self.after))
        form = read_form(f"(declare-policy {before}\n{self._network_form(model.network.file)} {after})")
        stages: list[Stage] = [*noise, *read_policy(form, ())]
        return fit_policy(stages, {NETWORK_NAME: model}, facts.observation_space, facts.action_space)

    def _network_form(self, file: str) -> str:
        return f"(network {NETWORK_NAME} {string_literal(file)} {' '.join(it.form for it in self.clauses)})"


def read_form(text: str) -> Form:
    forms = read_forms(Document("the options", text))
    if len(forms) != 1:
        raise InputError(f"write one form in parentheses, and not {text!r}")
    return forms[0]


def listed(numbers: Iterable[float]) -> str:
    """Every digit is kept."""
    return f"[{', '.join(map(repr, numbers))}]"
