"""Plain VNN-LIB 1.0 and 2.0 queries, read with exact rational arithmetic."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reinproof_spec.language import terms, values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.spec import NetworkQuery
from reinproof_spec.language.syntax import Document, Form, Node
from reinproof_spec.language.vnnlib.cases import expand
from reinproof_spec.language.vnnlib.formulas import conjunction, read_formula
from reinproof_spec.language.vnnlib.variables import read_variables

VNNLIB_FORMS = ("vnnlib-version", "declare-network", "declare-const", "assert")
_MISPLACED = dict.fromkeys(
    ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit"),
    "SMT-LIB's commands are not part of VNN-LIB, so delete it",
)


def read_vnnlib(document: Document, forms: Sequence[Form], path: Path) -> NetworkQuery:
    start = Node(document, 0)
    clauses = Clauses(
        start, "a VNN-LIB query", forms, once=VNNLIB_FORMS[:1], many=VNNLIB_FORMS[1:], misplaced=_MISPLACED
    )
    if "vnnlib-version" in clauses:
        values.version(clauses.form("vnnlib-version"), "1.0" if "declare-const" in clauses else "2.0")
    variables = read_variables(clauses)
    formula = conjunction(
        [read_formula(terms.only_term(form), variables) for form in clauses.every("assert")]
    )
    cases = expand(formula, variables, clauses.form("assert"))
    return NetworkQuery(
        replace(variables.network, format_version=document.format_version),
        variables.input_size,
        variables.output_size,
        cases,
        path=path,
        text=document.text,
        format_version=document.format_version,
    )
