"""Break each of the verifier's checks in turn, and see that a test fails: `python -m tests.verifier.mutate`.

A check is a call of a function whose name starts with `require` or `_require`. The mutants drop the call,
negate its condition, or drop one part of it: an operand of `and` or `&`, one side of a chained comparison,
or one figure. A mutant replaces one function's code in memory, and runs only the tests that reach its check.
To mutate only some files of the package, name them: `python -m tests.verifier.mutate reward/rules.py`.
"""

import ast
import copy
import importlib
import sys
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

import reinproof_verify
from reinproof_verify import answers

PACKAGE = Path(reinproof_verify.__file__).parent
PRIMITIVES = ("require", "require_each")
RULE_TESTS = [
    "test_certificate.py",
    "test_signer_and_subject.py",
    "test_*_rules.py",
    "test_array_dynamics.py",
]


@dataclass
class Mutant:
    site: tuple[str, int]
    change: str
    function: object
    definition: ast.FunctionDef


def called(node):
    name = isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", ""))
    return name if name and name.lstrip("_").startswith("require") else None


def weaker(condition):
    """The condition without each of its parts."""
    match condition:
        case ast.BoolOp(ast.And(), parts):
            for at, part in enumerate(parts):
                for replacement in ast.Constant(True), *weaker(part):
                    yield ast.BoolOp(ast.And(), [*parts[:at], replacement, *parts[at + 1 :]])
        case ast.BinOp(left, ast.BitAnd(), right):
            yield from (left, right)
        case ast.Compare(low, [first, second], [middle, high]):
            yield from (ast.Compare(low, [first], [middle]), ast.Compare(middle, [second], [high]))
        case ast.Call(ast.Attribute(inner, "all"), []):
            yield from (ast.Call(ast.Attribute(each, "all", ast.Load()), [], []) for each in weaker(inner))


def changed_calls(call, is_statement):
    if is_statement:
        yield "drop", ast.Constant(None)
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


def mutants_of(module):
    tree = ast.parse(Path(module.__file__).read_text())
    scopes = [([], tree), *(([node.name], node) for node in tree.body if isinstance(node, ast.ClassDef))]
    for path, scope in scopes:
        for definition in (node for node in scope.body if isinstance(node, ast.FunctionDef)):
            statements = [node.value for node in ast.walk(definition) if isinstance(node, ast.Expr)]
            for call in filter(called, ast.walk(definition)):
                function = reduce(getattr, [*path, definition.name], module)
                for change, replacement in changed_calls(call, call in statements):
                    # Seeding deepcopy's memo makes the copy hold the replacement in the call's place.
                    mutated = copy.deepcopy(definition, {id(call): ast.copy_location(replacement, call)})
                    yield Mutant((module.__file__, call.lineno), change, function, mutated)


@contextmanager
def applied(mutant):
    tree = ast.fix_missing_locations(ast.Module([mutant.definition], []))
    defined = {}
    exec(compile(tree, mutant.site[0], "exec"), mutant.function.__globals__, defined)
    original, mutant.function.__code__ = mutant.function.__code__, defined[mutant.definition.name].__code__
    try:
        yield
    finally:
        mutant.function.__code__ = original


class Mutation:
    """A pytest plugin that takes over the run."""

    def __init__(self, only):
        self.only = {str(PACKAGE / name) for name in only}
        paths = (path.relative_to(PACKAGE.parent) for path in sorted(PACKAGE.rglob("[a-z]*.py")))
        self.modules = [importlib.import_module(".".join(path.with_suffix("").parts)) for path in paths]
        self.reaching, self.raising = defaultdict(dict), defaultdict(dict)

    def pytest_runtestloop(self, session):
        for item in session.items:
            with self.traced(item):
                if self.fails(item):
                    pytest.exit(f"{item.nodeid} fails with no mutation", 1)
        chosen = [module for module in self.modules if not self.only or module.__file__ in self.only]
        mutants, survivors = [mutant for module in chosen for mutant in mutants_of(module)], 0
        for mutant in mutants:
            tests = self.raising[mutant.site] | self.reaching[mutant.site] or session.items
            with applied(mutant):
                killer = next(filter(self.fails, tests), None)
            # A test that fails without the mutant too has shown nothing.
            if killer is None or self.fails(killer):
                survivors += 1
                print(f"survived: {mutant.site[0]}:{mutant.site[1]}: {mutant.change}", flush=True)
        checks = len({mutant.site for mutant in mutants})
        pytest.exit(f"{len(mutants)} mutants of {checks} checks, {survivors} survived", min(survivors, 1))

    def fails(self, item):
        # With the session as the next item, its fixtures outlive each test.
        return any(report.failed for report in runtestprotocol(item, log=False, nextitem=item.session))

    @contextmanager
    def traced(self, item):
        """Note the lines on the stack whenever this test makes a check, and whenever one fails."""

        def noting(primitive):
            def check(*arguments):
                sites, frame = [], sys._getframe(1)
                while frame.f_code.co_filename.startswith(str(PACKAGE)):
                    sites.append((frame.f_code.co_filename, frame.f_lineno))
                    frame = frame.f_back
                for site in sites:
                    self.reaching[site][item] = None
                try:
                    primitive(*arguments)
                except Exception:
                    for site in sites:
                        self.raising[site][item] = None
                    raise

            return check

        with pytest.MonkeyPatch.context() as patch:
            for name in PRIMITIVES:
                check = noting(getattr(answers, name))
                for module in self.modules:
                    if hasattr(module, name):
                        patch.setattr(module, name, check)
            yield


if __name__ == "__main__":
    files = [str(path) for pattern in RULE_TESTS for path in sorted(Path(__file__).parent.glob(pattern))]
    sys.exit(pytest.main([*files, "-q", "-s", "--tb=no"], [Mutation(sys.argv[1:])]))
