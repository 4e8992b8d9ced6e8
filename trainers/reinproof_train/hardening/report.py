"""What hardening changed, in figures and in words."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_train.config import Harden
from reinproof_train.hardening.trials import Comparison
from reinproof_train.method import Figures
from reinproof_train.trained import SearchedStart
from reinproof_verify.wording import counted

_TRAINED_ON_SEEDS = (
    "It was trained on the listed seeds, so a certificate for them says little of other starts."
)
_NO_REFERENCE = (
    "declare-reference is left out, since it recorded the old agent. Load the new weights into your agent, "
    "and record it again."
)


@dataclass(frozen=True)
class Report:
    spec: Spec
    settings: Harden
    radius: float  # that was trained for
    cap: float  # of the searches
    rounds: int  # that made the model
    returns: Comparison
    before: Sequence[SearchedStart]
    after: Sequence[SearchedStart]

    def figures(self) -> Figures:
        return {
            "return before": float(self.returns.old.mean()),
            "return after": float(self.returns.new.mean()),
            "standard error of the change": self.returns.standard_error,
            "radius before": _median_radius(self.before),
            "radius after": _median_radius(self.after),
            "radius trained for": self.radius,
        }

    def comments(self) -> list[str]:
        """For the head of the new spec, and so of its certificates."""
        trained_on_seeds = [_TRAINED_ON_SEEDS] * self.settings.train_on_listed_seeds
        no_reference = [_NO_REFERENCE] * bool(self.spec.reference)
        return ["This policy was hardened by `reinproof train`.", *trained_on_seeds, *no_reference]

    def remarks(self) -> Iterator[str]:
        query, allowed = cast(SafetyQuery, self.spec.query), self.settings.max_return_loss
        before, after = _median_radius(self.before), _median_radius(self.after)
        unit = ", in multiples of the listed errors" * bool(self.spec.perturbation.errors)
        yield f"Return: {self.returns}."
        yield (
            f"Median certified radius{unit}: {before:.3g} before and {after:.3g} after, over "
            f"{counted(len(self.after), 'seed')}. The search was brief and went up to {self.cap:.3g}, "
            "so `check` may prove more."
        )
        if query.radius:
            old, new = (sum(it.radius >= query.radius for it in each) for each in (self.before, self.after))
            advice = " If `check` agrees, docs/hardening.md says what to change." * (new < len(self.after))
            yield f"Of those seeds, {old} met the requirement before and {new} after.{advice}"
        yield "Training saw none of the seeds behind these figures."
        if self.returns.loses_more_than(allowed):
            yield f"Warning: the return fell by more than {allowed:.1%}, which may be sampling error."
        if after < before or (after == before and after < self.radius):
            yield "Warning: the radius did not rise. docs/hardening.md says what to change."
        if self.rounds < self.settings.rounds:
            yield f"The model is that of round {self.rounds}: later rounds lost too much return."
        if isinstance(query.starts, SampledStarts):
            yield "Nor did it see the spec's sampled starts, so they are still a fair sample."
        elif self.settings.train_on_listed_seeds:
            yield _TRAINED_ON_SEEDS
        else:
            yield "Nor did it see the spec's listed seeds, so checking them is still a fair test."
        if self.spec.reference:
            yield f"In the new spec, {_NO_REFERENCE}"


def _median_radius(starts: Sequence[SearchedStart]) -> float:
    return statistics.median(start.radius for start in starts)
