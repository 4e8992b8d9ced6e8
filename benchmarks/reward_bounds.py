"""The `exact` bound beside the paper's duals and two usual bands, all on the same returns.

`python -m benchmarks.reward_bounds` prints the table in docs/reward.md.
"""

from dataclasses import replace

from reinproof.receps.bounding import bound_returns, pilot_size
from reinproof.receps.budgets import budget_at
from reinproof.workers import Workers
from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.language import read_spec
from reinproof_spec.problem import load_problem
from testkit.folders import EXAMPLES
from testkit.reward_limits import clopper_pearson, dkw

DIVERGENCES = ("exact", "hockey-stick", "total-variation", "renyi")


def compare():
    """Yields the task, the budget, the unattacked mean, and each method's bound."""
    with Workers() as workers:
        for name, spec, radii in (
            ("CartPole l2", read_spec(EXAMPLES / "cartpole-l2.rlspec"), (0.2, 0.6, 1.0)),
            ("MountainCar l2", read_spec(EXAMPLES / "mountaincar-l2.rlspec"), (0.5, 1.0, 1.5)),
            ("Freeway l2", read_spec(EXAMPLES / "freeway-l2.rlspec"), (12.75, 25.5, 51)),
        ):
            episodes = Episodes(load_problem(spec), workers)
            query, actions = episodes.query, episodes.decoder.choices
            returns = episodes.returns(Stream.MAIN, range(query.episodes))
            pilot = episodes.returns(Stream.PILOT, range(min(1000, max(32, query.episodes // 10))))
            (low, high), alpha = query.return_range, 1 - query.confidence
            for radius in radii:
                bounds = {}
                for divergence in DIVERGENCES:
                    asked = replace(query, radius=radius, divergence=divergence)
                    bounds[divergence], _ = bound_returns(
                        spec, asked, actions, episodes.sensors, returns, pilot[: pilot_size(asked)]
                    )
                g = budget_at(spec, radius, actions, episodes.sensors).least_probability
                bounds["Clopper-Pearson"] = low + clopper_pearson(returns - low, high - low, alpha, g)
                bounds["DKW"] = low + dkw(returns - low, alpha, g)
                yield name, radius, returns.mean(), bounds


if __name__ == "__main__":
    for name, radius, mean, bounds in compare():
        print(
            f"| {name} | {mean:.2f} | {radius:g} |",
            " | ".join(f"{bound:.2f}" for bound in bounds.values()),
            "|",
        )
