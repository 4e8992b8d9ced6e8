"""The rules of docs/format/reach.md: the sets prove the claim, and the counterexample fails as it says.

Theorem, by induction on the steps. A run from a proved piece lies in the set of a node at each step. Each
node passes it to a child, or after a step to a cell's root. A cell's tree judges it from the end of the
overlap on, and the tree that passed it does so until then. So at every step some node finds it not
`violated`, up to one that finds it `ended`.
"""

from reinproof_spec.language.spec import SafetyQuery
from reinproof_spec.limits import MAX_BLOCK_ROWS, MAX_WAITING_NUMBERS
from reinproof_spec.traces import Replay
from reinproof_verify.answers import ReplayError, require, require_each
from reinproof_verify.checks import require_figures, require_same_failure
from reinproof_verify.claim import Claim
from reinproof_verify.reach.evidence import Counterexample, Proof
from reinproof_verify.reach.replay import Findings
from reinproof_verify.reach.trees import COVERED, END, STEP, Forest


def require_claim(claim: Claim, query: SafetyQuery, proof: Proof, attack: Counterexample | None) -> None:
    is_whole = proof.share == 1
    require(
        is_whole or proof.radius == query.radius, "a proof for only some starts must have the spec's radius"
    )
    if is_whole and attack:
        claimed = f"every start is claimed safe at radius {proof.radius}"
        require(attack.radius > proof.radius, f"{claimed}, and one is broken at {attack.radius}")
    certified, violated = is_whole and proof.radius >= query.radius, attack and attack.radius <= query.radius
    require_figures(
        claim,
        radius=proof.radius if is_whole else None,
        attack_radius=attack and attack.radius,
        verdict="certified" if certified else "violated" if violated else "unknown",
        bound=None if is_whole or violated else proof.share,
        confidence=None,
    )


def require_sets(forest: Forest, found: Findings | None) -> None:
    require(found, f"the trees are so wide that their sets take more than {MAX_WAITING_NUMBERS:,} numbers")
    assert found

    def at(node: int) -> str:
        return f"{forest.name(node)}, at step {forest.steps[node]}"

    no_end, no_cover, no_step = (forest.kinds != kind for kind in (END, COVERED, STEP))
    require_each(~forest.is_judged | found.is_safe | ~found.is_finite, lambda i: f"{at(i)}: it may be unsafe")
    require_each(no_step | found.fits | ~found.is_finite, lambda i: f"{at(i)}: the network may overflow")
    require_each(no_end & no_cover & no_step | found.is_finite, lambda i: f"{at(i)}: its set is not finite")
    require_each(
        ~forest.is_judged | found.is_decidable, lambda i: f"{at(i)}: whether the run has ended is undefined"
    )
    require_each(no_step | found.excludes, lambda i: f"{at(i)}: it drops an action that no bound excludes")
    require_each(no_end | found.has_ended, lambda i: f"{at(i)}: the tree is cut short, as a run may go on")
    require_each(
        no_cover | found.is_small,
        lambda i: f"{at(i)}: its block has more than {MAX_BLOCK_ROWS:,} rows of cells",
    )
    require_each(no_cover | found.is_covered, lambda i: f"{at(i)}: it reaches a cell that is not listed")


def require_counterexample(attack: Counterexample, run: Replay) -> None:
    def at(step: int) -> str:
        return f"step {step} of the counterexample"

    steps = len(run.actions)
    require_each(
        run.actions == attack.actions[:steps],
        lambda i: f"{at(i)}: the policy takes {run.actions[i].tolist()}, not {attack.actions[i].tolist()}",
        ReplayError,
    )
    require_same_failure("the counterexample", at(steps), attack, run, steps)
