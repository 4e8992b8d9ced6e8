"""A group of forms that come in any order, each at most once unless it is said to repeat."""

from collections.abc import Iterable, Mapping, Sequence

from reinproof_spec.language.syntax import Form, Node, quoted, suggestion


class Clauses:
    """The forms inside `owner`, by name. An unknown or repeated one is an error, never ignored.

    `misplaced` maps a name that is right elsewhere to the reason that it is wrong here.
    """

    def __init__(
        self,
        owner: Node,
        title: str,
        nodes: Iterable[Node],
        *,
        once: Sequence[str] = (),
        many: Sequence[str] = (),
        misplaced: Mapping[str, str] = {},
    ) -> None:
        self.owner = owner
        self._title = title
        self._forms: dict[str, list[Form]] = {head: [] for head in (*once, *many)}
        for node in nodes:
            if not isinstance(node, Form):
                raise node.mismatch(f"a form in parentheses in {title}")
            found = self._forms.get(node.head)
            if found is None:
                hint = misplaced.get(node.head)
                ending = f": {hint}" if hint else suggestion(node.head, self._forms)
                raise node.error(f"{title} has no form {quoted(node.head)}{ending}")
            if found and node.head in once:
                raise node.error(
                    f"{node} is given twice in {title}; the first is on line {found[0].place.line}"
                )
            found.append(node)

    def __contains__(self, head: str) -> bool:
        return bool(self._forms.get(head))

    def every(self, head: str) -> list[Form]:
        return self._forms[head]

    def form(self, head: str, usage: str = "...") -> Form:
        """A form that must be there."""
        if head not in self:
            raise self.owner.error(f"{self._title} needs ({head} {usage})")
        return self._forms[head][0]

    def value(self, head: str, usage: str) -> Node:
        """The one argument of a form that must be there."""
        return self.form(head, usage).take(usage)[0]

    def forbid(self, head: str, reason: str) -> None:
        if head in self:
            raise self.form(head).error(reason)
