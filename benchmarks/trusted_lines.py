"""Counts the lines of our code that an auditor's command can import: `python -m benchmarks.trusted_lines`.

It follows every import from the entry modules, inside functions too, and every string that names a module.
A module counts whole, with its packages' `__init__` files. Blanks, comments and docstrings do not count.
"""

import argparse
import ast
import io
import tokenize
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

_NOT_CODE = {
    tokenize.COMMENT,
    tokenize.NL,
    tokenize.NEWLINE,
    tokenize.INDENT,
    tokenize.DEDENT,
    tokenize.ENDMARKER,
}


def find_modules(tree: Path) -> dict[str, Path]:
    return {
        ".".join(path.relative_to(tree).with_suffix("").parts[1:]).removesuffix(".__init__"): path
        for folder in ("specs", "certificates", "checker", "trainers")
        for path in (tree / folder).glob("reinproof*/**/*.py")
    }


def lines_of_code(source: str) -> int:
    tokens = (
        each for each in tokenize.generate_tokens(io.StringIO(source).readline) if each.type not in _NOT_CODE
    )
    lines = {line for token in tokens for line in range(token.start[0], token.end[0] + 1)}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Expr(ast.Constant(str())):
                lines -= set(range(node.lineno, (node.end_lineno or 0) + 1))
    return len(lines)


def reachable(modules: Mapping[str, Path], entries: Sequence[str], skipped: Collection[str] = ()) -> set[str]:
    found, waiting = set[str](), list(entries)
    while waiting:
        name = waiting.pop()
        if name in modules and name not in found and name not in skipped:
            found.add(name)
            waiting += [
                name.rpartition(".")[0],
                *_named_by(ast.parse(modules[name].read_text()), name, modules),
            ]
    return found


def _named_by(node: ast.AST, module: str, modules: Mapping[str, Path]) -> Iterator[str]:
    match node:
        case ast.If(ast.Name("TYPE_CHECKING")):
            return
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(str(source), names):
            yield source
            yield from (_home_of(alias.name, source, modules) for alias in names)
        # A lazy package lists all of its modules, and loads only those whose names are imported.
        case ast.Constant(str(text)) if modules[module].stem != "__init__" and "." in text:
            yield text.partition(":")[0]
    for child in ast.iter_child_nodes(node):
        yield from _named_by(child, module, modules)


def _home_of(name: str, package: str, modules: Mapping[str, Path]) -> str:
    """The module that `from package import name` loads, which a lazy package declares for type checkers."""
    if f"{package}.{name}" not in modules and package in modules and modules[package].stem == "__init__":
        for path in modules[package].parent.glob("__init__.py*"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
                    return f"{package}.{node.module}" if node.level else str(node.module)
    return f"{package}.{name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, default=Path(__file__).parents[1], help="a checkout")
    parser.add_argument(
        "--entry", nargs="+", default=["reinproof_verify.__main__"], help="modules to start from"
    )
    parser.add_argument("--skip", nargs="+", default=[], help="modules that serve only other commands")
    options = parser.parse_args()
    modules = find_modules(options.tree)
    sizes = {name: lines_of_code(path.read_text()) for name, path in modules.items()}
    trusted = reachable(modules, options.entry, options.skip)
    parts = Counter[str]()
    for name in sorted(trusted):
        parts[".".join(name.split(".")[:2])] += sizes[name]
    for part, lines in parts.items():
        print(f"{lines:6,}  {part}")
    for package in sorted({name.partition(".")[0] for name in trusted}):
        own = {name: size for name, size in sizes.items() if name.partition(".")[0] == package}
        print(
            f"{sum(own[name] for name in trusted & set(own)):6,}  of the {sum(own.values()):,} in {package}"
        )
    print(f"{parts.total():6,}  in all")


if __name__ == "__main__":
    main()
