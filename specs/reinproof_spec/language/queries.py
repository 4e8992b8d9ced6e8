"""`certify-safety`, `certify-reward` and `declare-perturbation`: the question and the attacker."""

import math
from typing import get_args

from reinproof_spec.language import values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.dynamics.predicates import dynamics_of, lower_predicate
from reinproof_spec.language.dynamics.starts import read_all_starts
from reinproof_spec.language.predicates import read_predicate
from reinproof_spec.language.spec import (
    EQUATIONS_ID,
    UNBOUNDED,
    AllStarts,
    Divergence,
    Environment,
    Event,
    Expression,
    Norm,
    PerSensor,
    Perturbation,
    RewardQuery,
    SafetyQuery,
    SampledStarts,
    Smoothing,
)
from reinproof_spec.language.syntax import Brackets, Form, Word
from reinproof_spec.limits import (
    MAX_ACTION_CHANGES,
    MAX_EPISODES,
    MAX_HORIZON,
    MAX_SAMPLES,
    MAX_SEED,
    MAX_STARTS,
)

_SHARED = ("horizon", "radius", "confidence", "at-least", "seed")
_SAFETY_ONLY = (
    "seeds",
    "sample-starts",
    "all-starts",
    "search-up-to",
    "samples",
    "risk",
    "allow-termination",
)
_REWARD_ONLY = ("return-range", "episodes", "discount", "divergence", "return")


def read_perturbation(form: Form, question: Form) -> Perturbation:
    """The attacker, with each sensor's own error if the question's radius is a list."""
    target, norm, scope, *flag = form.take("TARGET", "NORM", "SCOPE", optional="clipped")
    if flag:
        values.keyword(flag[0], "clipped", ("clipped",))
    return Perturbation(
        values.keyword(target, "what the attacker changes", ("observation", "action")),
        values.keyword(norm, "a norm", get_args(Norm)),
        values.keyword(scope, "the budget's scope", ("per-step", "per-episode")),
        bool(flag),
        _sensor_errors(question),
        place=form.place,
    )


def _sensor_errors(question: Form) -> PerSensor | None:
    for item in question.items:
        match item:
            case Form(head="radius", items=[Brackets() as errors]):
                return values.per_sensor(errors, "the error")
    return None


def read_safety(
    form: Form, unsafe: Expression | None, goal: Expression | None, environment: Environment
) -> SafetyQuery:
    misplaced = dict.fromkeys(_REWARD_ONLY, "that belongs to certify-reward")
    clauses = Clauses(form, "certify-safety", form.items, once=_SHARED + _SAFETY_ONLY, misplaced=misplaced)
    horizon = _horizon(clauses)
    starts: tuple[int, ...] | SampledStarts | AllStarts
    if "all-starts" in clauses:
        starts = read_all_starts(clauses, environment)
        for predicate in filter(None, (unsafe, goal)):
            lower_predicate(predicate, environment)  # it may read only what the equations describe
        if goal and horizon == UNBOUNDED:
            raise clauses.form("horizon").error("a goal must be reached in time: give a number of steps")
    else:
        starts = _sampled_starts(clauses) if "sample-starts" in clauses else _seeds(clauses)
    smoothing = _smoothing(clauses) if "samples" in clauses or "risk" in clauses else None
    if smoothing is None and isinstance(starts, tuple):
        sampled = "(sample-starts N), or with (samples N) and (risk BETA)"
        clauses.forbid("confidence", f"nothing is sampled here: confidence goes with {sampled}")
        clauses.forbid("seed", f"start states are listed in (seeds ...); (seed N) goes with {sampled}")
    if goal:
        clauses.forbid(
            "allow-termination",
            "every run must reach the goal, so none may end outside it: drop (allow-termination), "
            "or write the goal as (or terminated ...)",
        )
    for flag in clauses.every("allow-termination"):
        if flag.items:
            raise flag.error("write (allow-termination), with nothing after it")
    may_end = "allow-termination" in clauses or form.document.format_version == 1
    return SafetyQuery(unsafe, horizon, starts, *_radii(clauses), smoothing, goal, may_end, place=form.place)


def _seeds(clauses: Clauses) -> tuple[int, ...]:
    if "seeds" not in clauses:
        clauses.forbid("seed", "(seed N) does not name a start state: write (seeds N)")
        raise clauses.owner.error("certify-safety needs (seeds N ...) or (sample-starts N), or (all-starts)")
    form = clauses.form("seeds")
    clauses.forbid("at-least", "every listed seed must be safe; for a share of starts use (sample-starts N)")
    if not form.items:
        raise form.error("with no seeds there is nothing to prove: list at least one, as in (seeds 0 1 2)")
    if len(form.items) > MAX_STARTS:
        raise form.error(f"there are more seeds than the limit of {MAX_STARTS:,}")
    seeds: dict[int, None] = {}
    for node in form.items:
        seed = values.integer(node, "a seed", 0, MAX_SEED)
        if seed in seeds:
            raise node.error(f"the seed {seed} is listed twice")
        seeds[seed] = None
    return tuple(seeds)


def _sampled_starts(clauses: Clauses) -> SampledStarts:
    clauses.forbid("seeds", "give either (seeds ...) or (sample-starts N); (seed N) seeds the sample")
    clauses.forbid(
        "search-up-to",
        "the bound on the share of safe starts is for a radius fixed beforehand: "
        "with sample-starts give (radius R) alone, or search from (seeds ...)",
    )
    for head in ("samples", "risk"):
        clauses.forbid(head, "sample-starts cannot be combined with median smoothing: use (seeds ...)")
    clauses.form("radius", "R")
    return SampledStarts(
        values.integer(clauses.value("sample-starts", "N"), "the number of starts", 1, MAX_STARTS),
        _confidence(clauses),
        values.probability(clauses.value("at-least", "FRACTION"), "the share of safe starts", closed=True),
        _seed(clauses),
    )


def _smoothing(clauses: Clauses) -> Smoothing:
    return Smoothing(
        values.integer(clauses.value("samples", "N"), "the number of samples", 1, MAX_SAMPLES),
        _confidence(clauses),
        values.probability(clauses.value("risk", "BETA"), "the risk"),
        _seed(clauses),
    )


def _radii(clauses: Clauses) -> tuple[float, float | None]:
    if "search-up-to" not in clauses:
        if "radius" not in clauses:
            raise clauses.owner.error("certify-safety needs (radius R), (search-up-to R) or both")
        return _radius(clauses), None
    radius = _radius(clauses) if "radius" in clauses else 0.0
    ceiling = values.non_negative(clauses.value("search-up-to", "R"), "the end of the search")
    if radius > ceiling:
        raise clauses.form("search-up-to").error(
            f"search-up-to is a multiple of the listed errors, so it must be at least 1, but is {ceiling}"
            if isinstance(clauses.value("radius", "R"), Brackets)
            else f"a search up to {ceiling} cannot prove the radius {radius}: raise search-up-to, or drop it"
        )
    return radius, ceiling


def read_reward(form: Form, environment: Environment, perturbation: Perturbation | None) -> RewardQuery:
    """With no `perturbation` the claim is with no attack, and needs no radius."""
    misplaced = dict.fromkeys(_SAFETY_ONLY, "that belongs to certify-safety")
    misplaced["seeds"] = "every episode draws its own start, and (seed N) seeds them all"
    misplaced["search-up-to"] = "give (radius R); the certificate holds the bound at other budgets too"
    clauses = Clauses(form, "certify-reward", form.items, once=_SHARED + _REWARD_ONLY, misplaced=misplaced)
    event = _event(clauses.form("return"), environment) if "return" in clauses else None
    if not event and environment.id == EQUATIONS_ID and dynamics_of(environment).reward is None:
        raise form.error("the equations give no reward: add (reward TERM) to declare-dynamics")
    if perturbation is None:
        if radius := _radius(clauses) if "radius" in clauses else 0.0:
            raise clauses.form("radius").error(
                "a radius above 0 needs (declare-perturbation TARGET NORM SCOPE), "
                "such as (declare-perturbation observation linf per-step)"
            )
    elif perturbation.norm == "l0":
        changes = clauses.value("radius", "K")
        radius = float(values.integer(changes, "the number of changed actions", 0, MAX_ACTION_CHANGES))
    else:
        radius = _radius(clauses)
    divergence: Divergence = "exact"
    if "divergence" in clauses:
        divergence = values.keyword(clauses.value("divergence", "NAME"), "a divergence", get_args(Divergence))
    return RewardQuery(
        horizon=_horizon(clauses),
        return_range=_return_range(clauses, event),
        episodes=values.integer(clauses.value("episodes", "N"), "the number of episodes", 1, MAX_EPISODES),
        confidence=_confidence(clauses),
        radius=radius,
        at_least=values.real(clauses.value("at-least", "RETURN")),
        discount=_discount(clauses, event),
        seed=_seed(clauses),
        divergence=divergence,
        event=event,
        place=form.place,
    )


def _event(form: Form, environment: Environment) -> Event:
    nodes = form.take("(eventually PREDICATE) | (never PREDICATE)")
    clauses = Clauses(form, "return", nodes, once=("eventually", "never"))
    if "never" in clauses:
        return Event("never", read_predicate(clauses.form("never"), environment), place=form.place)
    return Event("eventually", read_predicate(clauses.form("eventually"), environment), place=form.place)


def _return_range(clauses: Clauses, event: Event | None) -> tuple[float, float]:
    if event and "return-range" not in clauses:
        return 0.0, 1.0
    form = clauses.form("return-range", "LOW HIGH")
    low, high = map(values.real, form.take("LOW", "HIGH"))
    if event and (low, high) != (0, 1):
        raise form.error("an event's return is 0 or 1: write (return-range 0 1), or leave it out")
    if low >= high:
        raise form.error(f"LOW must be below HIGH, but the range is {low:g} to {high:g}")
    if math.isinf(high - low):
        raise form.error("the width of this range is outside float64")
    return low, high


def _discount(clauses: Clauses, event: Event | None) -> float:
    if "discount" not in clauses:
        return 1.0
    node = clauses.value("discount", "G")
    values.positive(node, "the discount")
    discount = values.probability(node, "the discount", closed=True)
    if event and discount != 1:
        raise node.error("an event's return is 0 or 1, and is not discounted: drop the discount")
    return discount


def _horizon(clauses: Clauses) -> int:
    node = clauses.value("horizon", "STEPS")
    if isinstance(node, Word) and node.text.lower() == "unbounded":
        if "all-starts" not in clauses:
            raise node.error("only certify-safety with (all-starts) can cover an unbounded horizon")
        return UNBOUNDED
    if isinstance(node, Word) and node.text.lstrip("+")[:1].isalpha():
        raise node.mismatch("a number of steps", "; for ever is (horizon unbounded), with (all-starts)")
    return values.integer(node, "the horizon", 1, MAX_HORIZON)


def _radius(clauses: Clauses) -> float:
    node = clauses.value("radius", "R")
    return 1.0 if isinstance(node, Brackets) else values.non_negative(node, "the radius")


def _confidence(clauses: Clauses) -> float:
    return values.probability(clauses.value("confidence", "C"), "the confidence")


def _seed(clauses: Clauses) -> int:
    return values.integer(clauses.value("seed", "N"), "the seed", 0, MAX_SEED) if "seed" in clauses else 0
