"""What a baseline certificate still stands for: its subjects, its models, its return and its simulator."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from reinproof.backend import Run, Unverified
from reinproof.commands.checking import Checker
from reinproof.commands.clean_return import play_clean_episodes
from reinproof.commands.regression.judgement import Judgement, asks_the_same
from reinproof_spec.language.spec import Network, Spec
from reinproof_spec.problem import Problem, load_problem, networks_of
from reinproof_spec.reference.recording import declared_recording
from reinproof_verify.answers import MissingModelError
from reinproof_verify.clean_episodes import CleanEpisodes, take_clean_episodes
from reinproof_verify.columns import Columns
from reinproof_verify.model_files import find_model, signed_digests
from reinproof_verify.output.results import Audit
from reinproof_verify.reference import find_reference
from reinproof_verify.writing import subjects_of


def covers(old: Unverified, problem: Problem) -> bool:
    """Whether it has this spec and these subjects. An earlier format never does: its spec may mean less."""
    subjects = subjects_of(problem.models, declared_recording(problem.spec))
    return (
        old.spec.format_version == problem.spec.format_version
        and old.spec == problem.spec
        and [it.sha256 for it in subjects] == [it.sha256 for it in old.contents.subjects]
    )


def is_complete(old: Unverified) -> bool:
    """Whether another run would have nothing to add."""
    has_return = old.clean_return is not None or old.contents.simulator is None
    return has_return and old.contents.claim.verdict != "unknown"


def has_same_simulator(checker: Checker, old: Unverified) -> bool:
    if not (isinstance(old.spec, Spec) and (signed := old.contents.simulator)):
        return True
    from reinproof_spec.simulators import inspect_simulator

    return signed.is_same_simulator(inspect_simulator(old.spec.environment, checker.pool).record)


def old_models(checker: Checker, old: Unverified, problem: Problem) -> dict[str, Path] | None:
    """Today's models if they are the baseline's, or else copies in its folder. None if one is gone.

    They are found by digest alone, since the files that the baseline's spec names may be today's.
    """
    current = problem.models if asks_the_same(old, problem.spec) else {}

    def find(network: Network) -> Path:
        model = current.get(network.name)
        if model and [file.sha256 for file in model.files] == signed_digests(network, old.contents):
            return model.path
        return find_model(network, old.contents, old.path.parent, checker.load_model)

    try:
        return {network.name: find(network) for network in networks_of(old.spec)}
    except MissingModelError:
        return None


def old_reference(old: Unverified, problem: Problem) -> Path | None:
    """Today's recording if it is the baseline's, or else a copy in its folder, or MissingModelError."""
    digest = next((it.sha256 for it in old.contents.subjects if it.is_reference), None)
    if digest is None:
        return None
    current = declared_recording(problem.spec)
    return current.path if current and current.sha256 == digest else find_reference(digest, old.path.parent)


def share_a_simulator(old: Spec, new: Spec) -> bool:
    return replace(old.environment, states=()) == replace(new.environment, states=())


def recorded_episodes(certificate: Unverified) -> CleanEpisodes | None:
    return take_clean_episodes(Columns(certificate.contents.evidence))


def played_episodes(
    checker: Checker, old: Unverified, models: Mapping[str, Path] | None, verified: Audit, run: Run
) -> CleanEpisodes | None:
    """For a baseline that records none, such as one in format 1, if its models are at hand."""
    if models is None or verified.valid is False:
        return None
    problem = load_problem(old.spec, models, load=checker.load_model)
    played = play_clean_episodes(problem, run)
    return None if isinstance(played, str) else played


def with_standing(judgement: Judgement, old: Unverified, new: Unverified, verified: Audit) -> Judgement:
    """Add what is known of the baseline itself: whether it verifies, and whether its simulator is today's."""
    if verified.fault:
        judgement += Judgement(
            "invalid baseline" if verified.valid is False else judgement.change, (verified.fault,)
        )
    before, after = old.contents.simulator, new.contents.simulator
    if not (before and after and before.id == after.id):
        return judgement
    if before.has_other_source(after) and not verified.valid:
        renew = "the simulator's own code has changed, so review that and renew the baseline"
        return judgement + Judgement("simulator changed", (renew,))
    if (differences := ", ".join(before.differences_from(after))) not in verified.fault:
        return judgement.noting(f"the baseline was made with {differences}")
    return judgement
