"""Past a limit an input is refused within a cap on memory and CPU time; below it, work is linear."""

import pickle
import resource
import subprocess
import sys
import tracemalloc

import pytest

from reinproof.output.descriptions import describe
from reinproof_spec import limits
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from tests.spec.language.refusals import edit
from tests.spec.language.samples import REWARD, SAFETY

UNIT = "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (and (>= X_0 0) (<= X_0 1)))"
CHOICE = "(or (<= Y_0 0) (>= Y_0 1))"
WIDE = "(declare-network f (declare-input X real [{}]) (declare-output Y real [{}]))"

TOO_MUCH = {
    "characters": lambda: ";" * (limits.MAX_SPEC_CHARACTERS + 1),
    "tokens": lambda: "(seeds" + " 1" * limits.MAX_SPEC_TOKENS + ")",
    "levels": lambda: "(and " * 1_000_000,
    "at most 1,200 characters": lambda: edit(REWARD, "150", "1" * 1_000_000),
    "range of float64": lambda: edit(REWARD, "150", "1e-" + "9" * 1000),
    "stages": lambda: edit(REWARD, "(history 5 (pad first))", "(scale 2)" * 1000),
    "values": lambda: edit(REWARD, "[4]", "[100000, 100000]"),
    "dimensions": lambda: edit(REWARD, "[4]", f"[{'1 ' * 1000}]"),
    "cases": lambda: UNIT + f"(assert {CHOICE})" * 1000,
    "comparisons": lambda: f"{UNIT} (assert (or {CHOICE} (and {CHOICE * 16} {'(<= Y_0 2)' * 100})))",
    "bits": lambda: f"{UNIT} (assert (<= Y_0 (* {'1e300 ' * 10_000})))",
    "numbers": lambda: WIDE.format(1, 10_000_000) + "(assert (<= Y[0] 0))" * 100,
    "cases times its inputs": lambda: WIDE.format(9_000_000, 1) + "(assert (!= Y[0] 0))" * 5,
    "X[0] has no lower bound": lambda: WIDE.format(9_000_000, 1) + "(assert (<= Y[0] 0))",
}


def cap_resources():
    resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def refusal_under_caps(path):
    code = """import sys
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
try:
    read_spec(sys.argv[1])
except InputError as error:
    print(error.message)"""
    command = [sys.executable, "-c", code, str(path)]
    return subprocess.run(
        command, preexec_fn=cap_resources, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("cause", TOO_MUCH)
def test_refused_under_caps(cause, tmp_path):
    (tmp_path / "big").write_text(TOO_MUCH[cause]())
    assert cause in refusal_under_caps(tmp_path / "big")


def test_a_huge_file_is_not_read_whole(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2**32)
    assert "longer than the limit" in refusal_under_caps(tmp_path / "sparse")


def test_a_query_has_its_own_limit_on_tokens(monkeypatch):
    monkeypatch.setattr("reinproof_spec.language.MAX_SPEC_TOKENS", 5)
    assert parse_spec(f"; a comment\n{UNIT}", "a").input_size == 1
    monkeypatch.setattr("reinproof_spec.language.MAX_QUERY_TOKENS", 20)
    with pytest.raises(InputError, match="limit of 20 tokens"):
        parse_spec(UNIT, "a")


def test_cases_that_share_a_box_count_it_once(monkeypatch):
    monkeypatch.setattr("reinproof_spec.language.vnnlib.cases.MAX_CASE_NUMBERS", 500)
    box = GROWING["inputs"](100)
    first, *others = parse_spec(box + "(assert (!= Y[0] 0))" * 3, "a").cases
    assert len(others) == 7 and all(case.lower is first.lower for case in others)
    assert hash(first.lower) == hash((0.5,) * 100) and pickle.loads(pickle.dumps(first)) == first
    with pytest.raises(InputError, match="limit of 500 numbers"):
        parse_spec(box + "(assert (!= X[0] 0))" * 3, "a")


def test_the_deepest_nesting_is_usable():
    depth = limits.MAX_NESTING - 1
    text = edit(SAFETY, "(or crashed (> speed 35))", "(not " * depth + "crashed" + ")" * depth)
    spec = parse_spec(text, "a.rlspec")
    assert spec == parse_spec(text, "b.rlspec")
    assert describe(spec).count("not (") == depth - 1


GROWING = {
    "inputs": lambda n: WIDE.format(n, 1) + "".join(f"(assert (== X[{i}] 0.5))" for i in range(n)),
    "cases": lambda n: (
        f"{UNIT} (assert (or {' '.join(f'(and (<= X_0 {i}) (<= Y_0 {i}))' for i in range(n))}))"
    ),
    "one long line": lambda n: edit(SAFETY, "(> speed 35)", "(> speed 35)" * n),
    "options": lambda n: edit(SAFETY, "(option", "".join(f'(option "k{i}" 1)' for i in range(n)) + "(option"),
}


def cost(text):
    """Function calls, which stand in for time and are the same on every machine, and peak bytes."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        parse_spec(text, "a")
        return calls, tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


@pytest.mark.parametrize("grow", GROWING.values(), ids=GROWING)
def test_ten_times_the_input_costs_about_ten_times_as_much(grow):
    (calls, memory), (more_calls, more_memory) = cost(grow(100)), cost(grow(1000))
    assert more_calls < 11 * calls
    assert more_memory < 20 * memory  # small objects that Python recycles are not traced
