"""The query to write in place of one whose tree is too large."""

from itertools import pairwise
from typing import cast

from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.language.syntax import (
    Brackets,
    Document,
    Form,
    Node,
    String,
    Word,
    read_forms,
    string_literal,
)


def other_query(spec: Spec, query: SafetyQuery) -> str:
    """Advice for the same horizon and radius."""
    forms = read_forms(Document(str(spec.path), spec.text))
    errors = spec.perturbation.errors
    radius = f"[{', '.join(map(repr, errors.values))}]" if errors else repr(query.radius)
    terms, kept = f"(horizon {query.horizon})", " (allow-termination)" * query.allows_termination
    all_starts = f"(certify-safety {terms} (all-starts) (radius {radius}){kept})"
    rewritten = (all_starts if form.head == "certify-safety" else _text(form) for form in forms)
    try:
        parse_spec("\n".join(rewritten), spec.path)
    except InputError:  # there are no equations, or that back end does not take this policy
        pass
    else:
        return f"For the whole horizon, use the simulator's equations: {all_starts}"
    kind, head = ("never", "declare-unsafe") if query.unsafe else ("eventually", "declare-goal")
    predicate = next(_text(form) for form in forms if form.head == head)[len(head) + 2 : -1]
    return (
        f"For the whole horizon, bound the probability: begin the policy with (gaussian-noise SIGMA), where "
        "SIGMA is many times the radius unless the attack becomes l2 per-episode, and in "
        f"place of {head} and the query write (certify-reward {terms} (return ({kind} {predicate})) "
        f"(episodes 10000) (confidence 0.99) (radius {radius}) (at-least 0.9))"
    )


def _text(node: Node) -> str:
    """The node on one line, without comments."""
    match node:
        case Form(head=head, items=items):
            text = head
            for before, item in pairwise([node, *items]):
                is_index = isinstance(before, Word) and item.offset == before.offset + len(before.text)
                text += _text(item) if is_index else f" {_text(item)}"
            return f"({text})"
        case Brackets(items=items):
            return f"[{', '.join(map(_text, items))}]"
        case String(text=text):
            return string_literal(text)
        case _:
            return cast(Word, node).text
