"""Verdicts, refusals, stopping, and the other commands on a median certificate."""

import re
import threading

import numpy as np
import pytest

import reinproof
from reinproof.commands.export import export_vnnlib
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language import read_spec
from reinproof_verify.safety.evidence import read_starts
from testkit.folders import ROOT
from testkit.models import Net, write_mlp
from tests.checker.median.worlds import DECIDE, LINE, PICTURE, PLAIN, SEE, TERMS, true_radius

TRUTH = true_radius(1, 0.5, 1)


@pytest.mark.parametrize(("times", "verdict"), [(0.8, "certified"), (1.0, "unknown"), (1.35, "violated")])
def test_the_verdict_follows_the_true_risk(desk, times, verdict):
    assert desk.check(desk.spec(query=f"(radius {times * TRUTH})"), fresh=True).claim.verdict == verdict


def test_a_policy_that_falls_by_itself_is_violated_even_as_a_black_box(desk):
    net = Net([1, 1])
    net.save(desk.folder / "see.onnx", net.Floor(net.input))
    desk.move_above(-1.5)
    claim = desk.check(desk.spec()).claim
    assert (claim.verdict, claim.radius, claim.attack_radius) == ("violated", None, 0)


def test_attention_is_smoothed_as_a_black_box(desk):
    net, rng = Net([1, 16, 16]), np.random.default_rng(0)
    tokens = net.MatMul(net.Div(net.input, 255.0), rng.normal(size=(16, 16)) / 4)
    weights = net.Softmax(net.MatMul(tokens, net.Transpose(tokens, perm=[0, 2, 1])), axis=-1)
    features = net.Flatten(net.Erf(net.Add(net.MatMul(weights, tokens), tokens)))
    net.save(desk.folder / "see.onnx", net.dense(features, rng.normal(size=(1, 256)) / 16, [0]))
    desk.move_above(2.0)
    stages, terms = PLAIN.replace("0.5", "60"), TERMS.replace("20000", "1000")
    assert (
        desk.check(desk.spec(stages, "(radius 60)", world=PICTURE, terms=terms)).claim.verdict == "certified"
    )


def test_the_highway_example_meets_its_requirement(desk):
    """From its first seed, and without the search beyond the requirement."""
    examples = ROOT / "specs" / "examples"
    text = (examples / "highway-median.rlspec").read_text(encoding="utf-8")
    text = re.sub(r"\(search-up-to \d+\)", "", text.replace("(seeds 0 1 2)", "(seeds 0)"))
    spec = desk.folder / "highway.rlspec"
    spec.write_text(text.replace('"models/', f'"{examples}/models/'), encoding="utf-8")
    claim = desk.check(spec).claim
    assert (claim.verdict, claim.radius) == ("certified", 48)


def test_an_unsafe_start_is_violated(desk):
    claim = desk.check(desk.spec(world=LINE.replace('-v0"', '-v0" (option "start" 2.0)'))).claim
    assert (claim.verdict, claim.attack_radius) == ("violated", 0)


def test_seeds_have_their_own_radii_and_equal_states_merge(desk):
    """The walker heads for 0 and must stay within 2.5, so an attacker can send it to and fro."""
    world = """(declare-environment "toy/Line-v0" (option "spread" 0.4) (declare-state x Real [] "position"))
    (declare-unsafe (> (abs x) 2.5))"""
    write_mlp(desk.folder / "q.onnx", [(np.array([[1.0], [0.0], [-1.0]]), np.array([0.0, 0.5, 0.0]))])
    stages = f"(gaussian-noise 1) {SEE} (median 101) {DECIDE}"
    spec = desk.spec(stages, world=world, scope="(horizon 4) (seeds 0 1 2)")
    one, two = (desk.check(spec, workers=count) for count in (1, 2))
    assert all(np.array_equal(column, two.evidence[name]) for name, column in one.evidence.items())
    radii = [start.radius for start in read_starts(read_spec(spec), one.evidence)]
    assert len(set(radii)) == 3
    assert 1 < one.claim.radius == min(radii) < 2.5


def test_too_few_samples_are_refused_with_exactly_the_number_needed(desk):
    def spec(samples):
        return desk.spec(query="(radius 1.2)", terms=f"(samples {samples}) (confidence 0.99) (risk 0.01)")

    desk.move_above(10.0)
    with pytest.raises(InputError, match=r"walk.rlspec:\d+:\d+: radius 1.2 .* \(samples \d+\)") as refusal:
        desk.check(spec(100))
    needed = int(str(refusal.value).split("(samples ")[1].split(")")[0])
    with pytest.raises(InputError, match=f"at least {needed:,} samples"):
        desk.check(spec(needed - 1))
    assert not reinproof.lint(spec(needed - 1), workers=1).passed
    said = []
    assert desk.check(spec(needed), announce=said.append).claim.verdict == "certified"
    assert f"needs at least {needed:,} samples" in said[0]
    assert "3 states" in said[1]


def test_a_radius_beyond_any_number_of_samples_is_refused(desk):
    with pytest.raises(InputError, match="more samples than the limit"):
        desk.check(desk.spec(query="(radius 1e6)"))


def test_the_search_ends_where_the_samples_do(desk):
    desk.move_above(100.0)
    certificate = desk.check(desk.spec())
    assert certificate.evidence["reason.rank"].tolist() == [1, 1, 1]
    assert 1.5 < certificate.claim.radius < 1.6


def test_a_sample_that_is_not_finite_is_an_error(desk):
    net = Net([1, 1])
    net.save(desk.folder / "see.onnx", net.Log(net.Add(net.input, 1.8)))
    with pytest.raises(RunError, match="NaN or infinite"):
        desk.check(desk.spec())


@pytest.mark.parametrize("states", [1, 2, 3])
def test_a_stopped_run_claims_only_what_it_has_sampled(desk, states):
    stop = threading.Event()

    def progress(what, done, _total):
        if what == "states sampled" and done >= states:
            stop.set()

    world = LINE.replace('-v0"', '-v0" (option "wind" 0.01)')
    claim = desk.check(
        desk.spec(query="(radius 0.5)", world=world), progress=progress, interrupted=stop
    ).claim
    assert (claim.verdict, claim.radius) == ("unknown", None)


def test_regress_tells_another_sample_from_a_weaker_policy(desk):
    baseline, terms = desk.folder / "baseline", TERMS.replace("20000", "1000")
    desk.check(desk.spec(terms=terms), out=baseline)

    def change(seed):
        spec = desk.spec(terms=f"{terms} (seed {seed})")
        return reinproof.regress([spec], baseline, [desk.keys.public], key=desk.keys.private, workers=1)[0]

    reruns = [change(seed) for seed in range(1, 5)]
    assert {rerun.change for rerun in reruns} <= {"held", "improved"}
    assert any("not statistically significant" in rerun.reason for rerun in reruns)
    desk.move_above(0.6)
    assert change(0).change == "regressed"


def test_the_other_commands_read_a_median_certificate(desk):
    spec = desk.spec(PLAIN)
    result = reinproof.check(spec, key=desk.keys.private, workers=1)
    assert "With 99% confidence, at least 99% of runs are safe" in result.summary
    reinproof.report([result.certificate], desk.folder / "page.html", trust=[desk.keys.public], workers=1)
    page = (desk.folder / "page.html").read_text(encoding="utf-8")
    assert "A run that fails, from seed 0" in page
    assert "cannot be drawn" not in page
    with pytest.raises(InputError, match="median"):
        export_vnnlib(result.certificate, desk.folder / "queries")
