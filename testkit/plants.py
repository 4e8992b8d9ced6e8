"""Writes the control benchmarks of a TOML table as specs.

An entry gives the rates of x1, x2, ... under the inputs u1, u2, ... as Python expressions, with a `start`
box, a control `period`, a number of `steps`, and a `safe` or a `goal` predicate. It may add `define`,
`observe` and `from_step`.
"""

import ast
import math
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reinproof_spec.language.syntax import string_literal

Plant = Mapping[str, Any]

_LONGEST_SUBSTEP = 0.1
_DISTURBANCES = {"unicycle": {3: 0.0001}}  # by the index of the rate; the table has this only in a comment
_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.USub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def read_plants(table: Path) -> dict[str, Plant]:
    return tomllib.loads(table.read_text(encoding="utf-8"))


def plant_spec(name: str, plant: Plant, model: Path, *, radius: str = "(radius 0)") -> str:
    """The whole spec: the entry's requirement, from every start, for the controller in `model`."""
    requirements = []
    if "safe" in plant:
        unsafe = f"(not {term(plant['safe'])})"
        if "from_step" in plant:
            unsafe = f"(and (>= step {plant['from_step']}) {unsafe})"
        requirements.append(f"(declare-unsafe {unsafe})")
    if "goal" in plant:
        requirements.append(f"(declare-goal {term(plant['goal'])})")
    forms = [
        "(spec-version <1.0>)",
        plant_dynamics(name, plant),
        f"(declare-policy (network controller {string_literal(str(model))}) (action continuous))",
        *requirements,
        "(declare-perturbation observation linf per-step)",
        f"(certify-safety (horizon {plant['steps']}) (all-starts) {radius})",
    ]
    return "\n".join(forms) + "\n"


def plant_dynamics(name: str, plant: Plant) -> str:
    states = [f"x{i + 1}" for i in range(len(plant["start"]))]
    definitions, disturbances = plant.get("define", {}), _DISTURBANCES.get(name, {})
    inputs = max(map(int, re.findall(r"\bu(\d+)", " ".join([*plant["rates"], *definitions.values()]))))
    rates = [f"{rate} + w{i + 1}" if i in disturbances else rate for i, rate in enumerate(plant["rates"])]
    bounds = (
        f"(>= {x} {low}) (<= {x} {high})" for x, (low, high) in zip(states, plant["start"], strict=True)
    )
    forms = [
        *(f"(declare-state {x} Real [])" for x in states),
        *(f"(declare-action u{i + 1} Real [])" for i in range(inputs)),
        *(f"(declare-disturbance w{i + 1} Real [] {-size} {size})" for i, size in disturbances.items()),
        f"(starts (and {' '.join(bounds)}))",
        *(f"(define {defined} {term(text)})" for defined, text in definitions.items()),
        *(f"(rate {x} {term(rate)})" for x, rate in zip(states, rates, strict=True)),
        f"(integrate rk4 {plant['period']} {math.ceil(round(plant['period'] / _LONGEST_SUBSTEP, 9))})",
        f"(observe {' '.join(map(term, plant.get('observe', states)))})",
    ]
    return "(declare-dynamics\n  " + "\n  ".join(forms) + ")"


def term(python: str) -> str:
    """A Python expression, as a term of the spec language."""
    return _term(ast.parse(python, mode="eval").body)


def _term(node: ast.expr) -> str:
    match node:
        case ast.Constant() | ast.Name() | ast.UnaryOp(ast.USub(), ast.Constant()):
            return ast.unparse(node)
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))):
            return f"(* {' '.join([_term(base)] * power)})"
        case ast.BinOp(left, ast.AST() as operator, right) | ast.Compare(left, [operator], [right]):
            return f"({_OPERATORS[type(operator)]} {_term(left)} {_term(right)})"
        case ast.UnaryOp(sign, operand):
            return f"({_OPERATORS[type(sign)]} {_term(operand)})"
        case ast.Call(ast.Name(function), [argument]):
            return f"({function} {_term(argument)})"
    raise ValueError(f"there is no term for {ast.unparse(node)}")
