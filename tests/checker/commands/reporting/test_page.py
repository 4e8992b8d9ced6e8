"""What the page says first, what it keeps apart, and what it draws."""

import base64
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import reinproof
from reinproof.output.charts import add_title, chart_url, label, new_chart
from reinproof.reach.portrait import portrait_of
from reinproof.reach.regions import EARLY_END, GOAL, UNSAFE, Regions, telling_pairs
from reinproof.workers import Workers
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.problem import load_problem
from testkit.failures import CAR
from testkit.projects import SAFETY
from tests.checker.cli.pages import Page


@pytest.fixture
def report(tmp_path):
    def report(*certificates, **options):
        reinproof.report(certificates, tmp_path / "page.html", workers=1, **options)
        return (tmp_path / "page.html").read_text().partition("<body>")[2]

    return report


def words_of(url):
    return list(ElementTree.fromstring(base64.b64decode(url.partition(",")[2])).itertext())


def charts_of(html):
    images = [attributes for tag, attributes in Page(html).tags if tag == "img"]
    return [(image["alt"], words_of(image["src"])) for image in images]


def colours_of(html):
    classes = {name for _, attributes in Page(html).tags for name in attributes.get("class", "").split()}
    return classes & {"certified", "violated", "unknown"}


def test_a_violation_opens_with_its_verdict_and_nothing_is_green(example, report, keys):
    html = report(example("pole"), trust=keys.public)
    text = Page(html).text
    assert colours_of(html) == {"violated"}
    order = [
        "Violated",
        "only 2 starts, with the seeds 0, 1",
        "mean return of 500",
        "not compared",
        "in place of",
        "Verified.",
    ]
    assert sorted(order, key=text.index) == order


def test_only_a_verified_verdict_has_a_colour(example, report, tmp_path):
    stranger = reinproof.keygen(tmp_path / "stranger.key").public
    unverified, invalid = (
        report(example("unbroken"), example("unbroken"), trust=it) for it in ((), stranger)
    )
    assert colours_of(unverified) == colours_of(invalid) == set()
    assert "Not verified: claims certified" in unverified
    assert "Invalid: claims certified" in invalid
    assert "proved radius" not in invalid
    assert not charts_of(invalid)


def test_unlike_figures_share_no_table_and_no_axis(example, report):
    html = report(*map(example, ("return", "event", "return", "unbroken", "early")))
    tables = re.findall(r'<table class="listing">(.*?)</table>', html, re.DOTALL)
    assert [re.findall(r">#(\d)", table) for table in tables] == [["1", "3"], ["2"], ["4"], ["5"]]
    [overlay] = [words for title, words in charts_of(html) if title.startswith("Certified curves")]
    assert [word for word in overlay if word.startswith("#")] == ["#1", "#3"]
    assert "certified mean return" in overlay
    assert "an early end of the episode" in html
    assert "cannot be drawn" not in html


def test_equations_with_no_reward_show_no_return(example, report):
    assert "clean return" not in report(example("pushed"), example("pushed"))
    assert "clean return" in report(example("pushed"), example("early"))


def test_a_reach_report_draws_its_sets_or_its_failure(example, report):
    proved, missed = (dict(charts_of(report(example(name)))) for name in ("plant", "car"))
    for title in ("Where the runs can go", "Against time"):
        assert {"reachable sets", "unsafe", "real runs"} <= set(proved[title])
        assert {"goal", "failing run", "S[0]: position"} <= set(missed[title])
        assert not {"reachable sets", "unsafe"} & set(missed[title])


def test_the_drawn_boxes_hold_the_drawn_runs(example):
    shown = reinproof.show(example("plant"))
    models = load_problem(read_spec(shown.path.parent / "plant.rlspec")).models
    with Workers(1) as workers:
        portrait = portrait_of(shown.spec, shown.contents.evidence, models, workers)
    for states in portrait.runs:
        assert len(states) == 31
        is_inside = ((portrait.low <= states[:, None]) & (states[:, None] <= portrait.high)).all(axis=2)
        is_due = (portrait.steps == np.arange(31)[:, None]) | (portrait.steps >= portrait.lasts_from)
        assert (is_inside & is_due).any(axis=1).all()


def test_an_end_of_the_episode_is_drawn_as_what_the_spec_makes_it():
    pole = parse_spec(SAFETY.replace("(seeds 0 1)", "(all-starts)"), "pole")
    regions = Regions(pole, [np.array([0, 0, 0.5, 0]), np.zeros(4)], 6)
    masks = regions.masks({0: np.array([0, 3, 3]), 2: np.array([0, 0, 0.1])})
    assert {name: np.flatnonzero(it).tolist() for name, it in masks.items()} == {
        UNSAFE: [2],
        GOAL: [],
        EARLY_END: [1],
    }
    low, high, gap = regions.view(2, -0.03, 0.03)
    assert (low < -0.09, high > 0.09, gap) == (True, True, pytest.approx(1, abs=0.05))
    masks = Regions(parse_spec(CAR, "car"), [np.zeros(2)], 6).masks({0: np.array([0.4, 0.55])})
    assert (masks[GOAL].tolist(), masks[EARLY_END].any()) == ([False, True], False)


def test_a_position_is_paired_with_its_velocity():
    time = np.linspace(0, 20, 200)
    states = np.column_stack([np.sin(time), np.sin(3 * time), np.cos(3 * time), np.cos(time)])
    assert telling_pairs([1, 0, 3, 2], [states], 2) == [(1, 2), (0, 3)]


def test_without_the_models_it_draws_what_it_can_and_says_why(example, report, tmp_path):
    for name, drawn in (("pole", "No model was read"), ("plant", "computed from the model. no model in")):
        assert drawn in Page(report(shutil.copy(example(name), tmp_path))).text
    copy, folder = tmp_path / "pole.cert.json", example("pole").parent
    assert "in place of" in report(copy, networks=folder / "models" / "policy.onnx")
    with pytest.raises(reinproof.ReinproofError, match="not the certified model"):
        report(copy, networks=folder / "car.onnx")


def test_a_name_in_a_chart_stays_text():
    name = "<script>$\\frac$ & \u901f\u5ea6\x1b"
    axes = new_chart(label(name), label(name))
    add_title(axes, name)
    assert words_of(chart_url(axes)).count(name[:-1] + "\\x1b") == 3
