"""The checker's own certificates, altered and signed again."""

import dataclasses

import numpy as np
import pytest

import reinproof_verify
from reinproof.workers import Workers
from tests.checker.median.worlds import TERMS
from tests.verifier.forge import TRUSTED, payload_of, sign, with_claim, with_columns, with_entry


def rejection(desk, certificate):
    path = sign(payload_of(certificate), desk.folder / "forged.cert.json")
    with Workers(1) as workers:
        verification = reinproof_verify.verify(path, TRUSTED, workers=workers)
    assert verification.valid is False
    return verification.message


@pytest.mark.parametrize("end", ["reason.lower", "reason.upper"])
def test_a_box_narrowed_by_a_hundredth_is_rejected(desk, end):
    honest = desk.check(desk.spec())
    assert "too narrow" in rejection(desk, with_entry(honest, end, 0, honest.evidence[end][0] * 0.99))


@pytest.mark.parametrize("change", [-1, 1])
def test_a_wrong_rank_is_rejected(desk, change):
    honest = desk.check(desk.spec())
    rank = int(honest.evidence["reason.rank"][0]) + change
    assert f"rank {rank}" in rejection(desk, with_entry(honest, "reason.rank", 0, rank))


def test_a_raised_radius_is_rejected(desk):
    honest = desk.check(desk.spec(query="(search-up-to 0.5)"))
    raised = with_columns(honest, {"tree.radius": [0.51], "reason.radius": [0.51] * 3})
    assert "not sound" in rejection(desk, with_claim(raised, radius=0.51))


def test_fewer_samples_than_claimed_are_rejected(desk):
    """Even with the ranks of the claimed number, and the boxes that the same share of the few would give."""
    query, few = "(radius 0.5)", TERMS.replace("20000", "400")
    honest, cheap = desk.check(desk.spec(query=query)), desk.check(desk.spec(query=query, terms=few))
    assert "rank" in rejection(desk, dataclasses.replace(cheap, spec_text=honest.spec_text))

    noise = 0.5 * np.random.Generator(np.random.SFC64([0, 0, 0])).standard_normal(400)
    share = honest.evidence["reason.rank"][0] / 20000
    lower, upper = np.quantile(noise, [share, 1 - share])
    guessed = with_columns(honest, {"reason.lower": [lower] * 3, "reason.upper": [upper] * 3})
    assert "too narrow" in rejection(desk, guessed)


def test_a_counterexample_that_seldom_works_is_rejected(desk):
    honest = desk.check(desk.spec())
    weakened = with_columns(honest, {"attack.scale": honest.evidence["attack.scale"] * 0.7})
    assert "trials follow" in rejection(desk, weakened)
