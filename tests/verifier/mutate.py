"""Break each of the verifier's checks in turn, and see that a test fails: `python -m tests.verifier.mutate`.

A check is a call of `require`, or of a function whose name starts with `require_` or `_require_`. The mutants
drop the call, negate its condition, or drop one part of it: an operand of `and` or `&`, one side of a chained
comparison, or one figure, also where a variable holds it. A mutant replaces one function's code in memory.

The tests first run once as they are, to find which reach each check and which break it. A mutant that accepts
more must then fail a test that breaks its check, and a negated one any test that reaches it.
"""

import argparse
import ast
import copy
import importlib
import inspect
import re
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

import reinproof_verify

PACKAGE = Path(reinproof_verify.__file__).parent
PRIMITIVES = ("require", "require_each")
RULE_TESTS = [
    "test_array_dynamics.py",
    "test_bundles.py",
    "test_certificate.py",
    "test_extreme_numbers.py",
    "test_format1_*.py",
    "test_long_runs.py",
    "test_signer_and_subject.py",
    "test_*_rules.py",
]


@dataclass
class Mutant:
    site: tuple[str, int]
    change: str
    function: object
    definition: ast.FunctionDef


def called(node):
    name = getattr(node.func, "id", getattr(node.func, "attr", "")) if isinstance(node, ast.Call) else ""
    return name if re.fullmatch(r"_?require(_\w+)?", name) else None


def weaker(condition):
    """The condition without each of its parts."""
    match condition:
        case ast.BoolOp(operator, parts):
            dropped = [ast.Constant(True)] if isinstance(operator, ast.And) else []
            for at, part in enumerate(parts):
                for replacement in *dropped, *weaker(part):
                    yield ast.BoolOp(operator, [*parts[:at], replacement, *parts[at + 1 :]])
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as operator, right):
            yield from (left, right) if isinstance(operator, ast.BitAnd) else ()
            yield from (ast.BinOp(each, operator, right) for each in weaker(left))
            yield from (ast.BinOp(left, operator, each) for each in weaker(right))
        case ast.Call(ast.Attribute(_, "where") as where, [choice, first, second]):
            always = ast.Constant(True)
            yield from (ast.Call(where, [choice, each, second], []) for each in (always, *weaker(first)))
            yield from (ast.Call(where, [choice, first, each], []) for each in (always, *weaker(second)))
        case ast.Compare(low, [first, second], [middle, high]):
            yield from (ast.Compare(low, [first], [middle]), ast.Compare(middle, [second], [high]))
        case ast.Call(ast.Attribute(inner, "all"), []):
            yield from (ast.Call(ast.Attribute(each, "all", ast.Load()), [], []) for each in weaker(inner))


def changed_calls(call):
    # Some checks yield their progress, so a dropped one must be iterable.
    yield "drop", ast.Tuple([], ast.Load())
    if called(call) in PRIMITIVES:
        condition, *rest = call.args
        negation = ast.Not() if called(call) == "require" else ast.Invert()
        yield "flip", ast.Call(call.func, [ast.UnaryOp(negation, condition), *rest], [])
        for each in weaker(condition):
            yield f"only {ast.unparse(each)}", ast.Call(call.func, [each, *rest], [])
    elif len(call.keywords) > 1:
        for figure in call.keywords:
            others = [each for each in call.keywords if each is not figure]
            yield f"without {figure.arg}", ast.Call(call.func, call.args, others)


def checking_functions(module):
    """Each function or method that makes a check, with its definition."""
    tree = ast.parse(Path(module.__file__).read_text())
    scopes = [([], tree), *(([node.name], node) for node in tree.body if isinstance(node, ast.ClassDef))]
    for path, scope in scopes:
        for definition in scope.body:
            if isinstance(definition, ast.FunctionDef) and any(map(called, ast.walk(definition))):
                yield reduce(getattr, [*path, definition.name], module), definition


def changed_variables(call, definition):
    """The value of each variable that the check's condition names, without each of its parts."""
    condition = ast.walk(call.args[0]) if called(call) in PRIMITIVES else ()
    names = {node.id for node in condition if isinstance(node, ast.Name)}
    for node in ast.walk(definition):
        match node:
            case ast.Assign([ast.Name(name)], value) if name in names:
                yield from ((f"{name} = {ast.unparse(each)}", value, each) for each in weaker(value))


def mutants_of(function, definition):
    for call in filter(called, ast.walk(definition)):
        changes = [(change, call, new) for change, new in changed_calls(call)]
        for change, old, new in *changes, *changed_variables(call, definition):
            # Seeding deepcopy's memo makes the copy hold the new node in the old one's place.
            mutated = copy.deepcopy(definition, {id(old): ast.copy_location(new, old)})
            yield Mutant((function.__code__.co_filename, call.lineno), change, function, mutated)


def watched(definition):
    """The definition with each check `f(...)` turned into `_watch(f, __file__, line)(...)`."""
    definition = copy.deepcopy(definition)
    for call in list(filter(called, ast.walk(definition))):
        arguments = [call.func, ast.Name("__file__", ast.Load()), ast.Constant(call.lineno)]
        call.func = ast.Call(ast.Name("_watch", ast.Load()), arguments, [])
    return definition


@contextmanager
def redefined(function, definition):
    tree, defined, original = ast.fix_missing_locations(ast.Module([definition], [])), {}, function.__code__
    exec(compile(tree, original.co_filename, "exec"), function.__globals__, defined)
    function.__code__ = defined[definition.name].__code__
    try:
        yield
    finally:
        function.__code__ = original


class Mutation:
    """A pytest plugin that takes over the run."""

    def __init__(self, files):
        paths = [PACKAGE / name for name in files] or sorted(PACKAGE.rglob("[a-z]*.py"))
        names = (".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths)
        modules = map(importlib.import_module, names)
        self.functions = [each for module in modules for each in checking_functions(module)]
        self.reaching, self.breaking, self.seconds = defaultdict(set), defaultdict(set), {}
        self.running, self.around_test = None, nullcontext()

    def pytest_runtestloop(self, session):
        self.trace(session.items)
        mutants, survivors = [mutant for each in self.functions for mutant in mutants_of(*each)], 0
        for done, mutant in enumerate(mutants, 1):
            if why := self.survival(mutant):
                survivors += 1
                print(f"survived: {mutant.site[0]}:{mutant.site[1]}: {mutant.change} ({why})", flush=True)
            show_progress(done, len(mutants), "mutants")
        checks = len({mutant.site for mutant in mutants})
        pytest.exit(f"{len(mutants)} mutants of {checks} checks, {survivors} survived", min(survivors, 1))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        """Only the test itself meets a mutant: its fixtures outlive it."""
        self.running, start = item, time.perf_counter()
        try:
            with self.around_test:
                return (yield)
        finally:
            self.running = None
            self.seconds.setdefault(item, time.perf_counter() - start)

    def trace(self, items):
        with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
            for function, definition in self.functions:
                patch.setitem(function.__globals__, "_watch", self.watch)
                stack.enter_context(redefined(function, watched(definition)))
            for done, item in enumerate(items, 1):
                if self.fails(item):
                    pytest.exit(f"{item.nodeid} fails with no mutation", 1)
                show_progress(done, len(items), "tests")

    def watch(self, check, *site):
        @contextmanager
        def noting():
            self.reaching[site].add(self.running)
            try:
                yield
            except Exception:
                self.breaking[site].add(self.running)
                raise

        def stepwise(*arguments, **keywords):
            with noting():
                yield from check(*arguments, **keywords)

        return stepwise if inspect.isgeneratorfunction(check) else noting()(check)

    def survival(self, mutant):
        """Why the mutant survives, if it does."""
        tests = (self.reaching if mutant.change == "flip" else self.breaking)[mutant.site] - {None}
        if not tests:
            return f"no test {'breaks' if self.reaching[mutant.site] else 'reaches'} the check"
        for test in sorted(tests, key=self.seconds.get):
            if self.fails(test, mutant):
                return f"{test.nodeid} now fails with no mutation" if self.fails(test) else None
        return f"{len(tests)} tests pass"

    def fails(self, item, mutant=None):
        self.around_test = redefined(mutant.function, mutant.definition) if mutant else nullcontext()
        # A module's fixtures last until a test of another module runs.
        item.session._setupstate.teardown_exact(item.parent)
        return any(report.failed for report in runtestprotocol(item, log=False, nextitem=item.parent))


def show_progress(done, total, what):
    if done % 50 == 0 or done == total:
        print(f"{done} of {total} {what}, after {time.process_time():.0f} s of CPU", flush=True)


if __name__ == "__main__":
    every = [str(path) for pattern in RULE_TESTS for path in sorted(Path(__file__).parent.glob(pattern))]
    parser = argparse.ArgumentParser(description="Break each of the verifier's checks, and see a test fail.")
    parser.add_argument("files", nargs="*", help="mutate only these, such as reward/rules.py")
    parser.add_argument("--tests", nargs="+", default=every, help="run only these test files")
    chosen = parser.parse_args()
    sys.exit(pytest.main([*chosen.tests, "-q", "-s", "--tb=no"], [Mutation(chosen.files)]))
