"""Replays a spec's reference, for `lint` and `check`."""

from typing import cast

from reinproof.preflight.findings import LintFinding
from reinproof.preflight.suspects import likely_cause, missing_mask
from reinproof_spec.errors import InputError
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import Reference, Spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.reference.comparison import compare
from reinproof_spec.reference.recording import Recording, declared_recording
from reinproof_spec.reference.replay import replay_recording
from reinproof_spec.simulators import inspect_simulator
from reinproof_verify.wording import agent_comparison


def compared_steps(problem: Problem, recording: Recording, workers: Executor) -> int:
    """On how many steps the policy reproduces its agent. A mismatch is an InputError that says why."""
    spec = cast(Spec, problem.spec)
    facts = inspect_simulator(spec.environment, workers)
    policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
    replays = replay_recording(recording, spec.environment, workers)
    found = compare(policy, replays)
    if not found.fault:
        return found.steps
    if any(replay.fault for replay in replays):
        headline = f"{recording.path} was not recorded on the spec's simulator"
        cause = (
            f"Record on {spec.environment.id} itself, with the spec's options and no wrappers, "
            "and let the agent do its own preprocessing"
        )
    else:
        headline = f"the spec's policy is not the agent in {recording.path}"
        cause = missing_mask(problem, facts, recording, workers) or likely_cause(
            policy, problem.models, facts, replays
        )
    raise InputError(f"{headline}: {found.fault}.\n{cause}", cast(Reference, spec.reference).place)


def reference_finding(problem: Problem, workers: Executor) -> LintFinding | None:
    recording = declared_recording(problem.spec)
    if recording is None:
        return None
    if steps := compared_steps(problem, recording, workers):
        return LintFinding("reference", "ok", agent_comparison(steps))
    return LintFinding("reference", "warning", f"{agent_comparison(0)} Record more episodes, or longer ones.")
