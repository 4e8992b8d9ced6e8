"""Extreme but finite numbers, in any column or figure of any back end, give an answer and never a crash."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reinproof
from reinproof_verify.certificate import read_certificate
from testkit.models import write_mlp
from tests.verifier import deadbeat
from tests.verifier.forge import with_claim, with_columns, with_entry
from tests.verifier.test_median_rules import smoothed
from tests.verifier.test_network_rules import VEE, query
from tests.verifier.test_reward_rules import NOISY, RANDOM, cliff
from tests.verifier.walk import HOMING, no_attack, walk

BRIEF = '(option "max_episode_steps" 4)'
FEW = {"count": 40, "at_least": 0.1, "radius": 0.1}
SPECS = {
    "tree.rlspec": walk(options=BRIEF),
    "ball.rlspec": walk(
        "(sample-starts 5) (confidence 0.9) (at-least 0.1) (radius 1)", norm="l2 per-step", options=BRIEF
    ),
    "median.rlspec": smoothed()
    .replace("(radius", "(search-up-to 2) (radius")
    .replace('-v0"', f'-v0" {BRIEF}'),
    "ranks.rlspec": cliff(span="-99 1", **FEW | {"at_least": -90}),
    "actions.rlspec": cliff(policy=RANDOM, attack="action l0", **FEW | {"radius": 1}),
    "renyi.rlspec": cliff("(divergence renyi)", **FEW),
    "hockey.rlspec": cliff("(divergence hockey-stick)", **FEW),
    "broken.rlspec": cliff(count=100, radius=0.5, at_least=0.8, policy=NOISY.replace("noise 1", "noise 3")),
    "sets.rlspec": deadbeat.text(),
    "cells.rlspec": deadbeat.text(horizon="unbounded"),
    "trace.rlspec": deadbeat.text(1.5),
    "unsat.vnnlib": query(outputs="(<= Y_0 -0.01)"),
    "sat.vnnlib": query(outputs="(>= Y_0 0.1)"),
}
FIGURES = ("radius", "attack_radius", "bound", "confidence", "clean_return")

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="session")
def issued(desk, keys):
    write_mlp(desk.folder / "homing.onnx", [HOMING])
    write_mlp(desk.folder / "cliff.onnx", [([[0], [1]], [0, -1])])
    deadbeat.write_policies(desk.folder)
    vee, certificates = write_mlp(desk.folder / "vee.onnx", VEE), {}
    for suffix, networks in (".rlspec", {}), (".vnnlib", vee):
        with reinproof.Checker(key=keys.private, workers=1, networks=networks) as checker:
            for name in (name for name in SPECS if name.endswith(suffix)):
                (desk.folder / name).write_text(SPECS[name])
                result = checker.check(desk.folder / name)
                assert not result.error, result.message
                certificates[name] = read_certificate(result.certificate)
    return certificates


def extremes(dtype):
    if dtype.kind == "f":
        it = np.finfo(dtype)
        sizes = [0, it.smallest_subnormal, it.tiny, it.eps, 1 - it.epsneg, np.sqrt(it.max) * 2, it.max]
        return [sign * size for size in sizes for sign in (1, -1)]
    return [False, True] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]


def has_an_answer(desk, honest, altered):
    """A change that is valid leaves the verdict as it was."""
    result = desk.verify(altered)
    assert result.valid is False or (result.valid and result.claim.verdict == honest.claim.verdict)


def test_the_least_level_of_a_band_is_invalid(desk, issued):
    desk.rejects(with_columns(issued["ranks.rlspec"], {"band.level": [5e-324]}), "band|returns support only")


@pytest.mark.parametrize("name", SPECS)
@settings(max_examples=25)
@given(data=st.data())
def test_in_a_column(desk, issued, name, data):
    honest = issued[name]
    key = data.draw(st.sampled_from([key for key, column in honest.evidence.items() if column.size]))
    column = honest.evidence[key]
    column = column.astype(np.uint32) if column.dtype.kind == "u" and data.draw(st.booleans()) else column
    index = data.draw(st.sampled_from([..., *list(np.ndindex(column.shape))[:3], (-1,) * column.ndim]))
    value = data.draw(st.sampled_from(extremes(column.dtype)))
    has_an_answer(desk, honest, with_entry(with_columns(honest, {key: column}), key, index, value))


@pytest.mark.parametrize("name", SPECS)
@settings(max_examples=6)
@given(figure=st.sampled_from(FIGURES), value=st.sampled_from(extremes(np.dtype(float))))
def test_in_a_figure(desk, issued, name, figure, value):
    has_an_answer(desk, issued[name], with_claim(issued[name], **{figure: float(value)}))


def test_an_attack_that_overflows_the_policy_is_invalid(desk, issued):
    desk.rejects(with_entry(issued["ranks.rlspec"], "attack.radii", -1, 1e200), "NaN or infinite", "replay")


@pytest.mark.parametrize("name", ["tree.rlspec", "median.rlspec"])
@pytest.mark.parametrize("size", [5e-324, 3e38, 1e200, 1.79e308])
def test_in_the_columns_and_the_figure_that_must_agree(desk, issued, name, size):
    honest = issued[name]

    def filled(certificate, *keys):
        return with_columns(certificate, {key: np.full_like(honest.evidence[key], size) for key in keys})

    unbroken = with_columns(with_claim(honest, radius=size, attack_radius=None), no_attack())
    has_an_answer(desk, honest, filled(unbroken, "tree.radius", "reason.radius"))
    has_an_answer(
        desk, honest, filled(with_claim(honest, attack_radius=size), "attack.radius", "attack.scale")
    )
