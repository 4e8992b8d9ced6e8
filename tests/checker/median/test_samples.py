"""The noise, the order statistics and the torch replica, each against a direct computation."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy.stats import beta, binom, norm

from reinproof.backend import Run
from reinproof.median.boxes import Boxes
from reinproof.median.ranks import Ranks
from reinproof.median.replica import Replica
from reinproof.median.samplers import DeviceSampler, WorkerSampler
from reinproof.workers import Workers
from reinproof_spec.language import read_spec
from reinproof_spec.models import Model
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from reinproof_spec.smoothing import SmoothedPolicy, draw_samples
from testkit.models import write_cnn
from tests.checker.median.worlds import DECIDE, PICTURE, SEE

COUNT, SEED = 1500, 7
CENTERS = np.random.default_rng(0).integers(0, 256, (2, 256)).astype(float)


def picture_policy(desk, dtype=np.float32, inner=""):
    write_cnn(desk.folder / "see.onnx", (1, 16, 16), 4, dtype=dtype)
    desk.move_above(0.0, [1, 1, 1, 1])
    terms = f"(samples {COUNT}) (confidence 0.99) (risk 0.01) (seed {SEED})"
    stages = f"(gaussian-noise 30) {inner} {SEE} (median 51) {DECIDE}"
    spec = read_spec(desk.spec(stages, world=PICTURE, terms=terms, scope="(horizon 3) (seeds 0 1)"))
    return SmoothedPolicy(fit_policy(spec.policy, load_problem(spec).models, (16, 16), Discrete(3))), spec


def documented_noise():
    blocks = [
        np.random.Generator(np.random.SFC64([SEED, 0, b])).standard_normal((512, 256)) for b in range(3)
    ]
    return (30 * np.concatenate(blocks)[:COUNT]).astype(np.float32)


@pytest.mark.parametrize("samples_a_task", [100, 1100, np.inf])
@pytest.mark.parametrize("fraction", [0, 0.1])
def test_samples_are_those_of_the_format_however_the_work_is_cut(desk, samples_a_task, fraction):
    policy, _ = picture_policy(desk)
    centers = CENTERS + fraction
    with Workers(1) as workers:
        parts = list(draw_samples(policy.smoothed, centers, COUNT, SEED, workers, samples_a_task))
    expected = [policy.smoothed.stages[0].model.run(center + documented_noise()) for center in centers]
    np.testing.assert_allclose(np.concatenate(parts, axis=1), expected, atol=1e-4)


@pytest.mark.parametrize("radius", [0, 3, 30, 55, 90])
def test_a_rank_is_the_greatest_that_the_theorem_allows(desk, radius):
    policy, spec = picture_policy(desk)
    ends = 2 * 4 * 3
    q = 1 - beta.ppf(0.01 / ends, 26, 26)
    assert binom.cdf(25, 51, q) == pytest.approx(0.01 / ends)
    p = norm.cdf(norm.ppf(q) + radius / 30)
    allowed = binom.sf(COUNT - np.arange(1, COUNT + 1), COUNT, p) <= 0.01 / ends / 2
    assert Ranks(policy, spec, spec.query.smoothing).at(radius) == allowed.sum()


@pytest.mark.parametrize(
    ("dtype", "inner", "on_torch", "numbers_at_once"),
    [
        (np.float32, "", False, 2**26),
        (np.float32, "", False, 2000),
        (np.float32, "(scale 0.01) (normalize 1 0.5 2)", True, 2**26),
        (np.uint8, "", True, 2**26),
    ],
)
def test_a_box_holds_the_order_statistics_of_other_arithmetic_closely(
    desk, dtype, inner, on_torch, numbers_at_once
):
    """Float64 stands for another processor, and torch on the CPU for a GPU."""
    policy, spec = picture_policy(desk, dtype, inner)
    smoothed, smoothing, ranks = (
        policy.smoothed,
        spec.query.smoothing,
        Ranks(policy, spec, spec.query.smoothing),
    )
    precise = np.sort(
        [smoothed(center + documented_noise(), Model.run_precisely) for center in CENTERS], axis=1
    )
    with Workers(1) as workers:
        sampler = WorkerSampler(smoothed, smoothing, workers)
        if on_torch:
            sampler = DeviceSampler(Replica(smoothed, "cpu"), smoothed, smoothing, "cpu")
        boxes = Boxes(smoothed, smoothing, ranks, sampler, Run(workers), numbers_at_once)
        for radius in (0.0, 20.0, ranks.reach):
            (lower, upper), rank = boxes.ends(CENTERS, np.full(2, radius)), ranks.at(radius)
            least, most = precise[:, rank - 1], precise[:, -rank]
            assert (lower < least).all()
            assert (upper > most).all()
            assert (upper - lower < 1.06 * (most - least)).all()
    assert len(boxes) == 2
