"""What a claim takes for granted, in plain words.

The back ends copy these sentences into the certificate and the verifier demands the same ones, so
they are part of the format: rewording one invalidates the certificates that hold it.
"""

from typing import TYPE_CHECKING

from reinproof_spec.language.spec import NetworkQuery, RewardQuery, SafetyQuery, SampledStarts, Spec

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts

_SIMULATOR = "The claim is about the recorded simulator, not about the system that it models."
_ARITHMETIC = (
    "A bounded network runs in exact arithmetic or in IEEE float32, "
    "without TF32, bfloat16 or Winograd convolution."
)
_WITNESS = "A counterexample shows what the unedited model does in onnxruntime."
_SEED = (
    "The seed and the models were chosen without looking at this sample: the confidence holds for one run."
)


def assumptions_for(spec: Spec | NetworkQuery, facts: "SimulatorFacts | None") -> tuple[str, ...]:
    """`facts` describes the spec's simulator, and is None for a VNN-LIB query."""
    if isinstance(spec, NetworkQuery) or facts is None:
        return (_ARITHMETIC, _WITNESS)
    if isinstance(spec.query, SafetyQuery):
        return (_SIMULATOR, *_safety(spec.query, facts))
    return (_SIMULATOR, *_reward(spec, spec.query))


def _safety(query: SafetyQuery, facts: "SimulatorFacts") -> list[str]:
    sentences = [
        "The attacker changes only what the policy observes, and each frame once.",
        f"Nothing is claimed after step {query.horizon}, or after an episode terminates.",
    ]
    if isinstance(query.starts, SampledStarts):
        sentences += ["The share is of the start states reset(seed=s), for a uniform 32-bit s.", _SEED]
    else:
        sentences.append("Only the start states of the listed seeds are covered.")
    # A trial can show that steps are random, but not that they never are.
    when = "Since the simulator's steps are random" if facts.step_is_random else "If any step is random"
    sentences.append(f"{when}, each start is covered only for its own seed's stream.")
    if facts.snapshots_rest_on_author:
        sentences.append("The simulator's attributes are its whole state, as its author declares.")
    if query.smoothing:
        sentences += [
            "The claim covers the randomised policy, with fresh noise that the attacker cannot foresee.",
            f"Each run may be unsafe with a probability of up to {query.smoothing.risk!r}.",
            "The stages before the median are sampled, not bounded. They run as in onnxruntime, "
            "and the noise and the arithmetic before it count as exact.",
            _SEED,
        ]
    return [*sentences, _ARITHMETIC, _WITNESS]


def _reward(spec: Spec, query: RewardQuery) -> list[str]:
    low, high = query.return_range
    attacker = (
        "The attacker may adapt to the past, and replaces intended actions before they are randomised."
        if spec.perturbation.target == "action"
        else "The attacker may adapt to the past, but does not see the current step's noise."
    )
    return [
        "The claim covers the spec's randomised policy, with fresh noise, and not the bare network.",
        "The policy computes as load_policy does: in float64, with a continuous action rounded to a grid.",
        attacker,
        f"No episode, attacked or not, returns less than {low!r} or, for a violation, more than {high!r}. "
        "Sampling cannot check this.",
        "The mean is over the start states reset(seed=s), for a uniform 32-bit s.",
        _SEED,
        "Any dual point or attack was likewise chosen on other episodes.",
    ]
