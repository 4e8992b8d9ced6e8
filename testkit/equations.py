"""Specs with equations, and their policies."""

from reinproof_spec.language import parse_spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from reinproof_spec.simulators import open_simulator

WALK = """(declare-state x Real []) (declare-action u Real [] -10 10)
(starts (<= (abs x) 0.1)) (next x (+ x u)) (observe x)"""


def spec_text(
    plant,
    requirement="(declare-unsafe (> (abs x) 1))",
    query="(horizon 10) (all-starts) (radius 0)",
    *,
    model="policy.onnx",
    action="continuous",
    attacker="linf per-step",
):
    """`plant` is whole top-level forms, or else the inside of a `declare-dynamics`."""
    if not plant.startswith(("(declare-environment", "(declare-dynamics")):
        plant = f"(declare-dynamics {plant})"
    return f"""(spec-version <1.0>)
{plant}
(declare-policy (network p "{model}") (action {action}))
{requirement}
(declare-perturbation observation {attacker})
(certify-safety {query})
"""


def spec_of(*parts, **options):
    return parse_spec(spec_text(*parts, **options), "plant.rlspec")


def classic(env_id, options=""):
    size = 4 if env_id.startswith(("CartPole", "Acrobot")) else 2
    return f'(declare-environment "{env_id}" {options} (declare-state S Real [{size}] "state"))'


def policy_of(spec):
    simulator = open_simulator(spec.environment)
    models = load_problem(spec).models
    return fit_policy(spec.policy, models, simulator.observation_space.shape, simulator.action_space)
