from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reinproof.backend import Finding
from reinproof_spec.language import parse_spec
from reinproof_spec.simulators.facts import examine
from reinproof_verify.backends import assumptions_for, summarize
from reinproof_verify.claim import Cause, Claim
from reinproof_verify.expressions import short_expression
from reinproof_verify.wording import percent, rounded_down, rounded_up
from testkit.junction import junction_spec
from testkit.projects import REWARD, SAFETY, query


def sentence_of(spec, claim):
    return summarize(spec, Finding(claim, {}, ()))


@given(st.floats(-1e30, 1e30))
def test_figures_are_rounded_outward_and_stay_close(value):
    low, high = float(rounded_down(value)), float(rounded_up(value))
    assert low <= value <= high
    assert high - low <= 1.01e-3 * abs(value) + 1e-320


@pytest.mark.parametrize(
    ("value", "down", "up"),
    [
        (0.3, "0.3", "0.3"),
        (0.017199, "0.01719", "0.0172"),
        (200, "200", "200"),
        (-143.26, "-143.3", "-143.2"),
        (123456.7, "123456", "123457"),
        (-0.0, "0", "0"),
    ],
)
def test_figures_are_short(value, down, up):
    assert (rounded_down(value), rounded_up(value)) == (down, up)


def test_confidence_is_never_rounded_to_certainty():
    assert (percent(0.99), percent(0.57), percent(1 - 1e-12)) == ("99%", "57%", "99.9999%")


def test_a_safety_claim_tells_both_ends():
    spec = parse_spec(SAFETY, Path("safety.rlspec"))
    assert sentence_of(spec, Claim("certified", "tasc", radius=0.017109, attack_radius=0.019491)) == (
        "Safe for 6 steps from seeds 0, 1 against linf attacks up to 0.0171 per step; "
        "an attack of 0.0195 reaches an unsafe state (required: 0.001). Unsafe means |S[2]| > 0.09. "
        'The simulator is CartPole-v1; S is its "state". Later steps are not covered.'
    )
    assert "up to 1 per step, the most that" in sentence_of(spec, Claim("certified", "tasc", radius=1.0))
    assert sentence_of(spec, Claim("violated", "tasc", attack_radius=0)).startswith("Not safe with no attack")
    assert sentence_of(spec, Claim("unknown", "tasc")).startswith("Unknown whether")


@pytest.mark.parametrize(
    ("sees", "declared", "is_one_hot"),
    [
        ("cell", "", True),
        ("nested", "", True),
        ("nested", "(discrete-observations index)", False),
        ("dict", "", False),
    ],
)
def test_a_claim_gives_the_units_of_a_one_hot_observation(sees, declared, is_one_hot):
    question = """(declare-unsafe legal[0]) (declare-perturbation observation l2 per-step)
        (certify-safety (horizon 1) (seeds 0) (radius 1))"""
    declared += '(declare-state legal Bool [5] "action_masks")'
    policy = '(network q "q.onnx") (action argmax)'
    spec = parse_spec(junction_spec(policy, question, declared=declared, sees=sees), "q.rlspec")
    assumptions = assumptions_for(spec, examine(spec.environment))
    sentence = summarize(spec, Finding(Claim("certified", "tasc", radius=1.0), {}, assumptions))
    assert ("about 1.42 in l2" in sentence) == is_one_hot


def test_a_reward_claim_that_just_misses_does_not_read_as_met():
    spec = parse_spec(REWARD, Path("reward.rlspec"))
    sentence = sentence_of(spec, Claim("unknown", "receps", radius=0.1, bound=9.99999, confidence=0.99))
    assert "it is at least 9.999." in sentence
    assert "is at least 10 for" in sentence


def test_a_long_predicate_loses_only_whole_conditions():
    def unsafe_means(predicate):
        spec = parse_spec(SAFETY.replace("(> (abs S[2]) 0.09)", predicate), Path("safety.rlspec"))
        return short_expression(spec.query.unsafe)

    many = " ".join(f"(> S[0] {limit})" for limit in range(100, 130))
    for word in "and", "or":
        assert unsafe_means(f"({word} {many})").endswith(
            f"(S[0] > 10{8 + (word == 'or')}) {word} {21 - (word == 'or')} more conditions"
        )
    assert unsafe_means(f"(not (or {many}))") == "a condition that is too long to give here"


@pytest.mark.parametrize("cause", [None, *get_args(Cause)])
def test_unknown_suggests_more_time_only_where_it_can_help(cause):
    sentence = sentence_of(parse_spec(SAFETY, Path("safety.rlspec")), Claim("unknown", "tasc", cause=cause))
    assert ("more time" in sentence) == (cause in ("timeout", "effort"))


@pytest.mark.parametrize(
    ("more", "words", "is_vacuous"),
    [
        ("", "one box of inputs, whose widest side is about 1.", False),
        ("(assert (<= X_0 0)) (assert (or (<= X_1 0) (>= X_1 1)))", "only 2 points.", False),
        ("(assert (<= Y_0 3))", "one box", False),
        ("(assert (< Y_0 3))", "one box", True),
        ("(assert (<= (* 2 Y_0) 5))", "one box", True),
        ("(assert (or (<= Y_0 2) (<= Y_0 4)))", "one box", False),
    ],
)
def test_unsat_says_how_little_the_query_may_cover(more, words, is_vacuous):
    sentence = sentence_of(parse_spec(query(3) + more, Path("a.vnnlib")), Claim("certified", "network"))
    assert words in sentence
    assert ("any network would pass" in sentence) == is_vacuous
