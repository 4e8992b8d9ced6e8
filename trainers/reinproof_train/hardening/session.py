"""From a spec and its models to hardened ones, with the figures that say what changed."""

from importlib.metadata import version
from pathlib import Path
from typing import cast

import torch

from reinproof.devices import on_one_thread, require_device
from reinproof.output.files import require_writable_folder
from reinproof.workers import Workers
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import inspect_simulator
from reinproof_train.config import Harden
from reinproof_train.hardening.method import Hardening, Plan
from reinproof_train.hardening.outputs import Outputs
from reinproof_train.hardening.preparation import arena_for, batch_size_of, plan_for
from reinproof_train.hardening.report import Report
from reinproof_train.hardening.trials import TEST, Comparison, Trials
from reinproof_train.hardening.weights import Weights
from reinproof_train.loop import Checkpoint, derive_seed, run_phase
from reinproof_train.replay_buffer import ReplayBuffer
from reinproof_train.trained import Examiner, Progress, Trained

_TEST_EPISODES = 4  # for each of validation's
_HEADROOM = 2  # radii are compared up to this multiple of the one that was trained for


def harden(
    spec: Spec,
    settings: Harden,
    seed: int,
    out: Path,
    checkpoints: Path,
    device: str,
    workers: Workers,
    examiner: Examiner,
    progress: Progress,
) -> Trained:
    query = cast(SafetyQuery, spec.query)
    if settings.train_on_listed_seeds and isinstance(query.starts, SampledStarts):
        cause = (
            "a claim about sampled starts holds only if training never saw them: drop train-on-listed-seeds"
        )
        raise InputError(cause, query.place)
    require_device(device)
    progress("measuring the policy", 0, 1)
    problem = examiner.load(spec)
    spec, outputs = cast(Spec, problem.spec), Outputs(problem, out)
    outputs.require_free()
    require_writable_folder(checkpoints, "choose another with --out or --checkpoints")
    with on_one_thread(), torch.random.fork_rng(devices=[]):
        facts = inspect_simulator(spec.environment, workers)
        batch_size = workers.submit(batch_size_of, spec.environment, examiner.adapt).result()
        trials = Trials(examiner, workers, facts, batch_size, frozenset(examiner.claimed_seeds(spec)))
        weights = Weights(problem)
        arena, plan = arena_for(weights, trials), plan_for(settings, problem, trials)
        method = Hardening(settings, plan, arena, weights, trials).to(device)
        digests = [model.files for model in problem.models.values()]
        key = (version("reinproof"), spec, digests, batch_size, seed, settings)
        run_phase(
            method,
            settings.rounds,
            derive_seed(seed),
            ReplayBuffer(device),
            Checkpoint(checkpoints, key),
            workers,
            lambda fraction: progress("hardening", int(100 * fraction), 100),
        )
        progress("comparing the two policies", 0, 1)
        kept = (method.kept if method.kept_round else method.values).detach().cpu().numpy()
        report = _compare(problem, weights.load(kept), settings, plan, trials, int(method.kept_round))
    outputs.write(weights.export(kept), report.comments())
    return Trained(outputs.spec, tuple(outputs.models.values()), report.figures(), tuple(report.remarks()))


def _compare(old: Problem, new: Problem, settings: Harden, plan: Plan, trials: Trials, rounds: int) -> Report:
    """On the test seeds, which had no part in training or in choosing a round."""
    spec = cast(Spec, old.spec)
    seeds = trials.seeds(TEST, _TEST_EPISODES * len(plan.old_returns))
    returns = Comparison(*(trials.play(problem, seeds)[0] for problem in (old, new)))
    if returns.loses_more_than(settings.max_return_loss, beyond_errors=2 if rounds else 0):
        raise RunError(
            f"{spec.path}: no model was written, because hardening for a radius of {plan.radius:.3g} lost "
            f"more than {settings.max_return_loss:.1%} of the return: it is {returns}. Ask for a smaller "
            "radius, or raise max-return-loss in a config (docs/hardening.md)"
        )
    seeds = trials.seeds(TEST, settings.searched_seeds)
    cap = _HEADROOM * plan.radius or cast(SafetyQuery, spec.query).search_up_to
    before, after = (trials.search(problem, seeds, up_to=cap) for problem in (old, new))
    return Report(spec, settings, plan.radius, cap or 0, rounds or settings.rounds, returns, before, after)
