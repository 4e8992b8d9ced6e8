"""Each row is one edit of a valid spec, the text that the error points at, and words of its message."""

import pytest

from tests.spec.language.refusals import assert_refused, edit, refusal
from tests.spec.language.samples import ACTIONS, MEDIAN, REWARD, SAFETY, SAMPLED_STARTS

SYNTAX = [
    (SAFETY, "0.1))", "0.1)", "(certify-safety", "never closed"),
    (SAFETY, "argmax))", "argmax)", "(declare-policy", "never closed"),
    (SAFETY, "0.1))", "0.1)))", ")", "closes nothing"),
    (SAFETY, "[1, 25]", "[1, 25)", ")", "expected ']'"),
    (SAFETY, 'fast-v0"', "fast-v0", '"highway', "no closing quote"),
    (SAFETY, "; A comment.", "# A comment.", "#", "a comment begins with ';'"),
    (SAFETY, "(horizon 5)", "()", "()", "expected a name"),
    (SAFETY, "(horizon 5)", "((horizon 5))", "((horizon", "expected a name"),
    (SAFETY, "0.002", "0,002", ",002", "write numbers as 0.5"),
    (REWARD, "10000", "10,000", ",000", "10000"),
    (SAMPLED_STARTS, "[0, 0.5, 0, 0]", "[0 0,5 0 0]", "0,5", "exactly one comma"),
    (SAFETY, "q.onnx", "q\0.onnx", '"models', "not UTF-8"),
    (SAFETY, "(horizon 5)", "\x1b[1m(horizon 5)", "\x1b", "control character"),
    (SAFETY, "(horizon 5)", "(horizon)", "(horizon", "STEPS is missing"),
    (SAFETY, "(horizon 5)", "(horizon 5 6)", "6", "one argument too many"),
    (SAFETY, "(horizon 5)", "horizon 5", "horizon", "a form in parentheses"),
]

NUMBERS = [
    *(
        (REWARD, "least 150", f"least {word}", word, "a finite number")
        for word in ("nan", "inf", "-Infinity")
    ),
    *((REWARD, "least 150", f"least {word}", word, "range of float64") for word in ("1e309", "1e-400")),
    *(
        (REWARD, "least 150", f"least {word}", word, "a number such as")
        for word in (".", "1e", "0x1", "1/2/3")
    ),
    (REWARD, "least 150", "least 1e99999999999", "1e9", "range of float64"),
    (REWARD, "least 150", "least 1/0", "1/0", "divides by zero"),
    (REWARD, "least 150", 'least "150"', '"150"', "expected a number"),
    (REWARD, "0.99", "99%", "99%", "0.99"),
    (REWARD, "0.99", "99", "99", "write 0.99"),
    (REWARD, "0.99", "0.99999999999999999999", "0.9", "strictly between"),
    (REWARD, "0.99", "0", "0", "strictly between"),
    (REWARD, "(horizon 200)", "(horizon 2.5)", "2.5", "whole number"),
    (REWARD, "(horizon 200)", "(horizon 0)", "0", "at least 1"),
    (REWARD, "10000", "0", "0", "at least 1"),
    (REWARD, "10000", "1e9", "1e9", "above the limit"),
    (REWARD, "radius 0.2", "radius -0.2", "-0.2", "at least 0"),
    (REWARD, "noise 0.2", "noise 0", "0", "above 0"),
    (REWARD, "range 0 200", "range 200 200", "(return-range", "below HIGH"),
    (REWARD, "range 0 200", "range -1e308 1e308", "(return-range", "width"),
    (REWARD, "(radius", "(discount 1.5) (radius", "1.5", "between 0 and 1"),
    (REWARD, "(radius", "(discount 0) (radius", "0", "above 0"),
    (ACTIONS, "radius 3", "radius 2.5", "2.5", "whole number"),
    (ACTIONS, "action 0.2", "action 0", "0", "strictly between"),
    (SAMPLED_STARTS, "] 2 10", "] [1, 0, 1, 1] 10", "0, 1", "above 0"),
    (SAMPLED_STARTS, "] 2 10", "] [1, 1] 10", "[1, 1]", "MEAN has 4"),
    (SAMPLED_STARTS, "] 2 10", "] [] 10", "[]", "flat list"),
    (SAMPLED_STARTS, "least 0.9", "least 90", "90", "write 0.9"),
    (SAFETY, "scale 1/255", "scale 0", "(scale", "hides"),
]

NEAR_MISSES = [
    (SAFETY, "declare-policy", "declare-polcy", "(declare-polcy", "did you mean 'declare-policy'"),
    (SAFETY, "search-up-to", "search_up_to", "(search_", "did you mean 'search-up-to'"),
    (SAFETY, "linf", "l-inf", "l-inf", "did you mean 'linf'"),
    (SAFETY, "clipped", "clip", "clip", "did you mean 'clipped'"),
    (SAFETY, "argmax", "greedy", "greedy", "choose from 'argmax', 'threshold', 'continuous', 'rescaled'"),
    (SAFETY, "> speed", "> sped", "sped", "did you mean 'speed'"),
    (SAFETY, "(> speed", "(= speed", "(=", "did you mean '=='"),
    (SAFETY, "(> speed", "(speed >", "(speed", "operator comes first"),
    (SAFETY, "declare-network q", "declare-network qq", "(declare-network", "did you mean 'q'"),
    (SAFETY, "(seeds 0 1 2)", "(seed 0)", "(seed", "write (seeds N)"),
    (SAFETY, "(horizon 5)", "(episodes 5)", "(episodes", "belongs to certify-reward"),
    (REWARD, "(horizon 200)", "(seeds 1)", "(seeds", "(seed N)"),
    (SAFETY, "declare-unsafe", "assert", "(assert", "declare-unsafe"),
    (SAFETY, "declare-unsafe", "declare-safe", "(declare-safe", "(declare-unsafe (not PREDICATE))"),
    (SAFETY, "(horizon 5)", "(horizon forever)", "forever", "(horizon unbounded)"),
    (SAFETY, "(> speed 35)", "(> (pow speed 2) 35)", "(pow", "as a product"),
    (SAFETY, "(> speed 35)", "(> (floor speed) 35)", "(floor", "choose from and or"),
    (SAFETY, '(network q "', '(network "', '"', "a name without quotes comes first"),
    (SAFETY, "<1.0>", "<2.0>", "<2.0>", "reads (spec-version <1.0>)"),
    (SAFETY, '"highway-fast-v0"', "highway-fast-v0", "highway", "double quotes"),
]

TYPES = [
    (SAFETY, "(> speed 35)", "speed", "speed", "compare it"),
    (SAFETY, "> speed", "> crashed", "crashed 35", "expected a number"),
    (SAFETY, "(> speed 35)", "(== crashed 1)", "1", "expected a truth value"),
    (SAFETY, "(> speed 35)", "(< 0 speed 35)", "(<", "has 3; for a range write (and (< A B) (< B C))"),
    (SAFETY, "(> speed 35)", "(and)", "(and", "at least 1 operand"),
    (SAFETY, "(> speed 35)", "(> (/ speed 0) 35)", "0", "divides by zero"),
    (SAFETY, "> speed", "> speed[0]", "speed", "no index"),
    (SAFETY, "(or crashed (> speed 35))", "false", "false", "reads no state"),
    (SAFETY, "(or crashed (> speed 35))", "crashed (> speed 35)", "(>", "too many"),
    (MEDIAN, "S[2]", "S", "S", "as in S[0]"),
    (MEDIAN, "S[2]", "S[4]", "4", "count from 0"),
    (MEDIAN, "S[2]", "S[-1]", "-1", "at least 0"),
    (MEDIAN, "S[2]", "S[2][0]", "[0]", "must follow a name"),
    (MEDIAN, "Real [4]", "Real [0]", "0", "at least 1"),
    (MEDIAN, "state S", "state true", "true", "word of the language"),
]

REPEATED_OR_MISSING = [
    (SAFETY, "(radius 0.002)", "(radius 0.002) (radius 0)", "(radius 0)", "given twice"),
    (SAFETY, "(declare-pert", "(declare-unsafe crashed) (declare-pert", "(declare-unsafe crashed", "twice"),
    (SAFETY, "config.action.target_speeds", "config.vehicles_count", "(option", "given twice"),
    (SAFETY, "config.vehicles_count", "config.action", "(option", "also set by"),
    (SAFETY, "config.vehicles_count", "config..count", '"config', "single dots"),
    (SAFETY, "state speed", "state crashed", "(declare-state crashed Real", "declared twice"),
    (SAFETY, "0 1 2", "0 1 1.0", "1.0", "listed twice"),
    (SAFETY, "0 1 2", "", "(seeds", "nothing to prove"),
    (SAFETY, "(seeds 0 1 2)", "", "(certify", "(seeds N ...) or (sample-starts N)"),
    (SAFETY, "(radius 0.002) (search-up-to 0.1)", "", "(certify", "or both"),
    (SAFETY, "radius 0.002", "radius 0.2", "(search", "cannot prove the radius 0.2"),
    (SAFETY, "(horizon 5)", "(horizon 5) (confidence 0.9)", "(confidence", "nothing is sampled"),
    (SAFETY, "(horizon 5)", "(horizon 5) (seed 1)", "(seed 1", "(seeds ...)"),
    (SAFETY, "(horizon 5)", "(horizon 5) (at-least 0.5)", "(at-least", "every listed seed"),
    (SAFETY, "(certify", "(certify-reward) (certify", "(certify-reward", "one question"),
    (SAFETY, "(certify", "; (certify", "(spec-version", "needs a question"),
    (SAFETY, "(spec-version <1.0>)", "", "", "needs (spec-version <1.0>)"),
    (SAFETY, '5] "scores"', '5] "value"', "(declare-output", "another output"),
    (SAFETY, "highway-fast", "module:highway-fast", '"module', "--import"),
    (REWARD, "(return-range 0 200)", "", "(certify", "needs (return-range LOW HIGH)"),
    (REWARD, "(at-least 150)", "", "(certify", "needs (at-least RETURN)"),
    (REWARD, "(certify", "(declare-unsafe (> S[0] 1)) (certify", "(declare-unsafe", "(return (never"),
    (REWARD, '(network q "q.onnx")', "", "(declare-policy", "needs (network"),
    (REWARD, "(action argmax)", "", "(declare-policy", "needs (action"),
    (
        REWARD,
        "(history 5 (pad first))",
        "(history 5 (pad first)) (history 2 (pad first))",
        "(history 2",
        "twice",
    ),
    (REWARD, "(history 5 (pad first))", "(gaussian-noise 1)", "(gaussian-noise 1", "twice"),
    (REWARD, "(action argmax)", "(action argmax) (scale 2)", "(scale", "only random-action"),
    (MEDIAN, "network g", "network q", '(network q "q', "two networks"),
    (ACTIONS, "(radius", "(return-range 0.99 1) (radius", "(return-range", "0 or 1"),
    (ACTIONS, "discount 1", "discount 0.9", "0.9", "not discounted"),
]

NOISE = "(gaussian-noise 0.25)"
SMOOTHING = "(samples 10000) (confidence 0.99) (risk 1e-3)"
UNSOUND = [
    (SAFETY, "linf per-step", "linf per-episode", "(declare-pert", "observation linf per-step)"),
    (SAFETY, "linf per-step", "l1 per-step", "(declare-pert", "observation l2 per-step)"),
    (SAFETY, "observation linf", "action linf", "(declare-pert", "certify-reward"),
    (MEDIAN, "argmax", "continuous", NOISE, "discrete actions"),
    (SAFETY, "argmax)", "argmax) (random-action 0.1)", "(random", "(return (never"),
    (SAFETY, "(scale 1/255)", NOISE, NOISE, "(median DRAWS)"),
    (SAFETY, "(horizon 5)", f"(horizon 5) {SMOOTHING}", "(certify", "has no noise"),
    (SAMPLED_STARTS, "(seed 7)", "(search-up-to 1)", "(search", "fixed beforehand"),
    (SAMPLED_STARTS, "(seed 7)", "(seeds 7)", "(seeds", "either"),
    (SAMPLED_STARTS, "(seed 7)", "(samples 7) (risk 0.1)", "(samples", "median smoothing"),
    (SAMPLED_STARTS, "(network", f"{NOISE} (median 3) (network", "(certify", "use (seeds ...)"),
    (SAMPLED_STARTS, "(radius 0.01)", "", "(certify", "needs (radius R)"),
    (MEDIAN, "101", "100", "100", "(median 101)"),
    (MEDIAN, "l2", "linf", "(declare-pert", "l2 only"),
    (
        MEDIAN,
        "(history 2 (pad first))",
        '(network f "f.onnx")',
        "(network f",
        "move gaussian-noise before it",
    ),
    (
        MEDIAN,
        f"(history 2 (pad first)) {NOISE}",
        f"{NOISE} (history 2 (pad first))",
        "(history",
        "move it before gaussian-noise",
    ),
    (MEDIAN, NOISE, "", "(median", "put (gaussian-noise SIGMA) before it"),
    (MEDIAN, SMOOTHING, "", "(certify", "add (samples N)"),
    (MEDIAN, "(risk 1e-3)", "", "(certify", "needs (risk BETA)"),
    (REWARD, "l2 per-episode", "l1 per-step", "(declare-pert", "observation l1 per-episode)"),
    (REWARD, "(declare-perturbation observation l2 per-episode)", "", "(radius", "needs (declare-pert"),
    (REWARD, "(gaussian-noise 0.2)", "", "(history", "(radius 0) for a claim with no attack"),
    (REWARD, "l2", "linf", "(declare-pert", "observation linf per-step)"),
    (REWARD, "(gaussian-noise 0.2)", "", "(history", "begin the policy with"),
    (
        REWARD,
        "(gaussian-noise 0.2) (history 5 (pad first))",
        f"(history 5 (pad first)) {NOISE}",
        NOISE,
        "first stage",
    ),
    (REWARD, "(gaussian", "(scale 2) (gaussian", "(gaussian", "first stage"),
    (REWARD, "(history 5 (pad first))", "(median 5)", "(median", "several draws"),
    (ACTIONS, " (random-action 0.2)", "", "(action", "(random-action P)"),
    (ACTIONS, "(network", f"{NOISE} (median 3) (network", "(median", "several draws"),
    (ACTIONS, "radius 3", "radius 1001", "1001", "above the limit"),
    (ACTIONS, "argmax", "rescaled", "(random", "discrete"),
    (
        ACTIONS,
        "(action argmax) (random-action 0.2)",
        "(random-action .2) (action argmax)",
        "(random",
        "after",
    ),
    (ACTIONS, "l0 per-episode", "l0 per-step", "(declare-pert", "action l0 per-episode)"),
    (ACTIONS, "l0 per-episode", "l0 per-episode clipped", "(declare-pert", "action l0 per-episode)"),
    (ACTIONS, "action l0", "action l2", "(declare-pert", "action l0 per-episode)"),
    (ACTIONS, "action l0", "observation l0", "(declare-pert", "l2 or l1"),
]

EDITS = SYNTAX + NUMBERS + NEAR_MISSES + TYPES + REPEATED_OR_MISSING + UNSOUND


@pytest.mark.parametrize(("text", "old", "new", "at", "words"), EDITS, ids=[row[-1] for row in EDITS])
def test_refused(text, old, new, at, words):
    assert_refused(edit(text, old, new), at, words)


def test_an_empty_file():
    assert str(refusal("; nothing\n")) == "a.rlspec:1:1: a spec needs (spec-version <1.0>)"


def test_a_message_is_short_and_has_no_terminal_escapes():
    message = refusal(edit(SAFETY, "horizon", "\x1bc" + "h" * 10_000)).message
    assert message.isprintable()
    assert len(message) < 300


def test_places_do_not_depend_on_line_ends_or_a_byte_order_mark():
    text = edit(SAFETY, "linf", "l3")
    assert refusal("\ufeff" + text.replace("\n", "\r\n")).place == refusal(text).place
