"""The two ends of the bracket, against answers that were worked out another way."""

import gymnasium
import numpy as np
import pytest

from reinproof.search import SearchSettings
from testkit.models import Net, random_layers, write_cnn, write_mlp
from tests.checker.tasc.worlds import (
    BALANCE,
    HOMING,
    POLE,
    balancer,
    exact_radius,
    exact_radius_with_history,
    line,
)


@pytest.mark.parametrize(("norm", "dual_norm"), [("linf", 1), ("l2", 2)])
def test_a_linear_policy_gets_its_exact_radius(desk, norm, dual_norm):
    balancer(desk.model)
    outcome = desk.check(POLE, "(horizon 8) (seeds 0 1 2) (search-up-to 2)", attack=f"{norm} per-step")
    for start in outcome.starts:
        exact = exact_radius(start.seed, 8, dual_norm)
        assert 0.985 * exact <= start.radius < exact < start.attack_radius <= 1.01 * exact
        assert max(radius or 0 for radius in start.limit.radii) == start.radius
    assert outcome.claim.radius == min(start.radius for start in outcome.starts)


@pytest.mark.parametrize(("factor", "verdict"), [(0.999, "certified"), (1.001, "violated")])
def test_the_verdict_turns_at_the_exact_radius(desk, factor, verdict):
    balancer(desk.model)
    radius = factor * exact_radius(0, 8)
    assert desk.check(POLE, f"(horizon 8) (seeds 0) (radius {radius})").claim.verdict == verdict


def test_an_attack_that_needs_the_whole_requirement_violates_it(desk):
    write_watcher(desk.model, np.uint8)
    claim = desk.check(line("PictureLine"), "(horizon 3) (seeds 0) (radius 6)").claim
    assert (claim.verdict, claim.attack_radius) == ("violated", 6)


def test_a_tie_at_the_requirement_is_not_certified(desk):
    write_mlp(desk.model, HOMING)
    # At 2, an attack of 1.5 makes staying tie with going home. At 2.5, going further ties with staying.
    claim = desk.check(line(), "(horizon 3) (seeds 0) (radius 2.5)").claim
    assert claim.verdict == "unknown"
    assert 2.45 < claim.radius < 2.5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_cap_far_above_the_radius_changes_nothing(desk):
    write_mlp(desk.model, HOMING)
    claim = desk.check(line(), "(horizon 3) (seeds 0) (search-up-to 1e300)").claim
    assert 2.45 < claim.radius < 2.5 < claim.attack_radius < 2.52


def write_rough_balancer(path):
    (first, shift), (second, lift), (last, _) = random_layers([4, 24, 24, 2], seed=3)
    # The balancer, plus a random network that makes the plain bound loose.
    first = np.vstack([4 * first, BALANCE, -BALANCE])
    second = np.block([[second, np.zeros((24, 2))], [np.zeros((2, 24)), np.eye(2)]])
    last = np.hstack([0.3 * last, [[0, 0], [1, -1]]])
    write_mlp(path, [(first, np.append(shift, [0, 0])), (second, np.append(lift, [0, 0])), (last, [0, 0])])


def test_refutations_that_the_certificate_has_no_room_for_are_not_used(desk):
    desk.settings = SearchSettings(refutation_bytes=0)
    write_rough_balancer(desk.model)
    outcome = desk.check(POLE, "(horizon 8) (seeds 0) (search-up-to 2)")
    assert not outcome.evidence["proof.pieces"].any()
    assert 0 < outcome.claim.radius < 0.98 * outcome.claim.attack_radius


def test_branch_and_bound_closes_the_bracket_on_a_relu_policy(desk):
    write_rough_balancer(desk.model)
    outcome = desk.check(POLE, "(horizon 8) (seeds 0 2) (search-up-to 2)")
    assert outcome.evidence["proof.pieces"].any()
    for start in outcome.starts:
        assert 0.98 * start.attack_radius <= start.radius < start.attack_radius


def test_with_a_history_each_frame_is_perturbed_once(desk):
    older, newer = -0.5 * BALANCE, 1.5 * BALANCE
    balancer(desk.model, np.concatenate([older, newer]))
    (start,) = desk.check(
        POLE, "(horizon 6) (seeds 0) (search-up-to 2)", stages="(history 2 (pad first))"
    ).starts
    exact = exact_radius_with_history(0, 6, older, newer)
    assert 0.4 * exact < start.radius < exact <= start.attack_radius < 1.05 * exact


def test_past_actions_are_not_perturbed(desk):
    weight, bias = HOMING[0]
    # Every score gains the same from a past action, but "stay" would swing wildly if those could be moved.
    swing = np.outer([0, 50, 0], [1, 1, 1])
    write_mlp(desk.model, [(np.hstack([np.zeros((3, 1)), swing, weight, -swing]), bias)])
    claim = desk.check(
        line(wall=0.5),
        "(horizon 1) (seeds 0) (search-up-to 9)",
        stages="(history 2 (pad first) with-actions)",
    ).claim
    assert 0.49 < claim.radius < 0.5 < claim.attack_radius < 0.51


def test_paths_with_different_histories_are_not_merged(desk):
    weight, bias = HOMING[0]
    write_mlp(desk.model, HOMING)
    world, query = line(wall=50), "(horizon 4) (seeds 0) (radius 20)"
    (plain,) = desk.check(world, query).starts
    write_mlp(desk.model, [(np.hstack([np.zeros((3, 4)), weight, np.zeros((3, 3))]), bias)])
    (remembering,) = desk.check(world, query, stages="(history 2 (pad first) with-actions)").starts
    assert np.bincount(plain.tree.depths).tolist() == [1, 3, 5, 7]
    assert np.bincount(remembering.tree.depths).tolist() == [1, 3, 9, 27]


def write_watcher(path, dtype):
    """Stays, unless the picture's first column, which is black, is darker than -2 or brighter than 5.5."""
    net = Net((1, 16, 16), dtype)
    column = np.tile(np.eye(16)[0], 16) / 16
    pixels = net.Flatten(net.Cast(net.input, to=1))
    return net.save(path, net.dense(pixels, [-column, 0 * column, column], [-2, 0, -5.5]))


@pytest.mark.parametrize(
    ("dtype", "clipped", "safe_below", "attack"),
    [(np.float32, "", 2, 2.01), (np.float32, "clipped", 5.5, 5.52), (np.uint8, "clipped", 5.5, 6)],
)
def test_images_clipping_and_whole_grey_levels(desk, dtype, clipped, safe_below, attack):
    write_watcher(desk.model, dtype)
    outcome = desk.check(
        line("PictureLine"), "(horizon 3) (seeds 0) (search-up-to 30)", attack=f"linf per-step {clipped}"
    )
    assert 0.98 * safe_below < outcome.claim.radius < safe_below < outcome.claim.attack_radius <= attack


def test_a_large_image_network_has_a_bracket_and_a_trace_of_bytes(desk):
    desk.settings = SearchSettings(small_network=0, max_float_offsets=0, default_top_level=0)
    write_cnn(desk.model, (1, 16, 16), seed=1)
    outcome = desk.check(line("PictureLine", 2.5), "(horizon 2) (seeds 0) (radius 1)", stages="(scale 1/255)")
    assert outcome.claim.verdict == "certified"
    write_watcher(desk.model, np.float32)
    outcome = desk.check(line("PictureLine"), "(horizon 3) (seeds 0) (search-up-to 30)", attack="l2 per-step")
    assert outcome.evidence["attack.offset"].dtype == np.int8
    assert 7.85 < outcome.claim.radius < 8 < outcome.claim.attack_radius < 8.1


def test_an_attack_is_found_in_a_small_set_that_no_gradient_leads_to(desk):
    """Action 1 wins only within 0.05, in l1, of a point 0.2 away. Far from there the scores are flat."""
    point = gymnasium.make("CartPole-v1").reset(seed=0)[0] + [0.2, -0.1, 0.05, 0.15]
    distances = (np.vstack([np.eye(4), -np.eye(4)]), np.concatenate([-point, point]))
    write_mlp(desk.model, [distances, (-np.ones((1, 8)), [0.1]), ([[0], [20]], [1, 0])])
    world = POLE[: POLE.index("(declare-unsafe")] + "(declare-unsafe (> S[1] 0.1))"
    claim = desk.check(world, "(horizon 1) (seeds 0) (search-up-to 1)").claim
    assert 0.147 < claim.radius < 0.15 < claim.attack_radius < 0.17


def test_the_attack_on_a_real_policy_reaches_a_corner_that_descent_misses(desk, real_data):
    """Descent alone stops at 0.084. With 512 restarts on the one step that matters, it wins at 0.074."""
    model, world = real_data / "policies" / "zoo_dqn_cartpole.onnx", POLE.replace("0.08", "0.2094")
    claim = desk.check(world, "(horizon 10) (seeds 101) (search-up-to 1)", model=model).claim
    assert 0.071 < claim.radius < claim.attack_radius < 0.074
