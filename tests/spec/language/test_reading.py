"""Valid specs give the right values, however they are saved or typed."""

import pickle
import subprocess
import sys

import pytest

from reinproof.output.descriptions import describe
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.language import spec as s
from tests.spec.language.refusals import edit
from tests.spec.language.samples import ACTIONS, MEDIAN, QUERIES, REWARD, SAFETY, SAMPLED_STARTS, SPECS


def parse(text):
    return parse_spec(text, "a.rlspec")


def test_a_safety_spec():
    spec = parse(SAFETY)
    assert spec.environment == s.Environment(
        "highway-fast-v0",
        (
            s.Option("config.action.target_speeds", (20, 25.5, (True, "x"))),
            s.Option("config.vehicles_count", 20),
        ),
        (s.State("crashed", "Bool", (), "crashed"), s.State("speed", "Real", (), "vehicle.speed")),
    )
    declaration = s.NetworkDeclaration(
        "q", s.TensorDeclaration("X", "float32", (1, 25)), s.TensorDeclaration("Y", "Real", (1, 5), "scores")
    )
    assert spec.policy == (s.Scale(1 / 255), s.Network("q", "", "scores", declaration), s.Action("argmax"))
    assert spec.policy[1].file == "models/q.onnx"
    assert spec.perturbation == s.Perturbation("observation", "linf", "per-step", clipped=True)
    too_fast = s.Operation(">", (s.Variable("speed"), s.Constant(35.0)))
    assert spec.query == s.SafetyQuery(
        s.Operation("or", (s.Variable("crashed"), too_fast)), 5, (0, 1, 2), 0.002, 0.1
    )


def test_the_sampled_safety_forms():
    sampled, median = parse(SAMPLED_STARTS), parse(MEDIAN)
    assert sampled.query.starts == s.SampledStarts(100, 0.99, 0.9, seed=7)
    assert sampled.policy[0] == s.Normalize((0, 0.5, 0, 0), (2,), 10)
    assert (median.query.radius, median.query.search_up_to) == (0, 1)
    assert median.query.smoothing == s.Smoothing(10_000, 0.99, 0.001, seed=0)
    assert parse(edit(MEDIAN, "(risk", "(seed 4) (risk")).query.smoothing.seed == 4


def test_reward_specs():
    assert parse(REWARD).query == s.RewardQuery(200, (0, 200), 10_000, 0.99, 0.2, 150)
    actions = parse(ACTIONS)
    event = s.Event("never", s.Operation(">", (s.Variable("S", (2,)), s.Constant(0.2))))
    assert actions.query == s.RewardQuery(50, (0, 1), 1000, 0.95, 3, 0.4, 1, 5, "renyi", event)
    assert (actions.policy[0], actions.policy[-1]) == (s.History(3, with_actions=True), s.RandomAction(0.2))
    assert parse(edit(ACTIONS, "never", "eventually")).query.event.kind == "eventually"
    assert parse(edit(REWARD, "(radius", "(discount .9) (radius")).query.discount == 0.9


def test_dispatch():
    texts = (*SPECS, edit(REWARD, "l2", "l1"), *QUERIES)
    backends = ["tasc", "tasc", "median-smoothing", "receps", "receps", "receps", "network", "network"]
    assert [parse(text).backend for text in texts] == backends


def test_a_declaration_can_pick_the_output():
    assert parse(edit(SAFETY, ' (output "scores")', "")).policy[1].output == "scores"


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "no spaces": lambda text: text.replace(") (", ")(").replace(", ", ",").replace(' "', '"').encode(),
    "wide": lambda text: text.replace("(", "( ").replace(")", " )").replace("[", " [ ").encode(),
    "lists without commas": lambda text: text.replace(",", "").encode(),
    "comments": lambda text: text.replace("\n", ' ; \u03c3 "( \u901f\u5ea6\n').rstrip().encode(),
    "a Latin-1 comment": lambda text: f"; caf\xe9\n{text}".encode("latin-1"),
    "typographic quotes": lambda text: text.replace(' "', " \u201c").replace('"', "\u201d").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_as_saved_is_the_clean_file(save, tmp_path):
    path = tmp_path / "\u7b56\u7565 1.rlspec"
    for text in (*SPECS, *QUERIES):
        path.write_bytes(save(text))
        assert read_spec(path) == parse(text)
        assert parse(save(text).decode(errors="replace")) == parse(text)


@pytest.mark.parametrize("number", [".2", "+0.20", "2e-1", "2E-01", "1/5", "1./5.0", "(/ 1 5)", "0.200_0"])
def test_any_spelling_of_a_real(number):
    assert parse(edit(REWARD, "(radius 0.2)", f"(radius {number})")) == parse(REWARD)


@pytest.mark.parametrize("number", ["1e4", "10000.0", "10_000", "010000", "20000/2", "+1.E+4"])
def test_any_spelling_of_a_count(number):
    episodes = parse(edit(REWARD, "10000", number)).query.episodes
    assert (episodes, type(episodes)) == (10_000, int)


@pytest.mark.parametrize("number", ["-1.5", "\u22121.5", "(- 1.5)", "-3/2"])
def test_any_spelling_of_a_negative_number(number):
    assert parse(edit(REWARD, "range 0", f"range {number}")).query.return_range == (-1.5, 200)


def test_windows_and_non_ascii_paths():
    assert parse(edit(REWARD, "q.onnx", "mod\xe8les\\new.onnx")).policy[2].file == "mod\xe8les/new.onnx"


def test_order_and_model_paths_are_no_difference():
    lines = SAFETY.splitlines()
    lines[3:5] = lines[4], lines[3]
    moved = "\n".join([*lines[:6:-1], *lines[:7]]).replace("models/q", "other")
    assert parse(moved) == parse(SAFETY)
    assert hash(parse(moved)) == hash(parse(SAFETY))


def test_options_of_different_types_differ():
    spellings = ["1", "1.0", "true", '"1"', "[1]", "[1.0]", "[true]"]
    specs = [parse(edit(SAFETY, '_count" 20', f'_count" {value}')) for value in spellings]
    assert [specs.count(spec) for spec in specs] == [1] * len(specs)
    assert [type(spec.environment.options[1].value) for spec in specs[:4]] == [int, float, bool, str]


@pytest.mark.parametrize("text", SPECS + QUERIES)
def test_a_spec_travels_to_a_worker(text):
    assert pickle.loads(pickle.dumps(parse(text))) == parse(text)


def test_unreadable_files(tmp_path):
    with pytest.raises(InputError, match=r"absent\.rlspec: cannot read the spec: No such file"):
        read_spec(tmp_path / "absent.rlspec")
    with pytest.raises(InputError, match="Is a directory"):
        read_spec(tmp_path)
    (tmp_path / "wide.rlspec").write_text(SAFETY, encoding="utf-16")
    with pytest.raises(InputError, match=r"wide\.rlspec:1:1: .*save the file as UTF-8"):
        read_spec(tmp_path / "wide.rlspec")


def test_reading_imports_no_numerical_library():
    code = "import sys, reinproof.output.descriptions; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (
            SAFETY,
            ["5 steps from seeds 0, 1, 2", "0.002 in linf at each step, inside", "crashed or (speed > 35)"],
        ),
        (SAMPLED_STARTS, ["at least 0.9 of all start", "(not (|S[0]| <= 2.4)) and (((-S[1]) / 2) != (3 * "]),
        (MEDIAN, ["except with probability 0.001", "10,000 samples", "median of 101 draws", "up to 1."]),
        (REWARD, ["over 200 steps at least 150", "l2 over the whole episode", "between 0 and 200"]),
        (ACTIONS, ["at least 0.4 that S[2] > 0.2 never holds", "3 intended actions", "renyi"]),
        (QUERIES[0], ["2 inputs and 2 outputs", "4 cases"]),
    ],
)
def test_plain_words(text, phrases):
    words = describe(parse(text))
    assert [phrase for phrase in phrases if phrase not in words] == []
