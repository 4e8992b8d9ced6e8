"""The rules for refutations: every leaf has a positive margin, and nothing can overflow."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from reinproof_spec.executors import Executor
from reinproof_spec.graph.nodes import Graph
from reinproof_verify.answers import InvalidError, require, require_each
from reinproof_verify.bounds.margins import Margins, Property, find_margins

_COORDINATES_IN_A_TASK = 2**19


def require_refuted(
    graph: Graph, properties: Iterable[Property], workers: Executor, error: type[InvalidError] = InvalidError
) -> Iterator[int]:
    """Check each property as it arrives, and now and then yield how many are done."""
    tasks = _tasks(properties, max(32, _COORDINATES_IN_A_TASK // sum(node.size for node in graph.nodes)))
    first = list(islice(tasks, 2))
    # One task is done sooner here than a worker could start.
    spread = workers.map if len(first) > 1 else map
    done = 0
    for names, margins in spread(partial(_run, graph), chain(first, tasks)):
        _judge(names, margins, error)
        yield (done := done + len(names))


def _tasks(properties: Iterable[Property], subdomains_in_a_task: int) -> Iterator[list[Property]]:
    task, size = [], 0
    for prop in properties:
        if subdomains := prop.refutation.subdomains:
            expected, actual = len(prop.limits), subdomains.weights.shape[1]
            require(actual == expected, f"{prop.name}: expected weights for {expected} rows, found {actual}")
        task.append(prop)
        size += len(subdomains.children) if subdomains else 1
        if size >= subdomains_in_a_task:
            yield task
            task, size = [], 0
    if task:
        yield task


def _run(graph: Graph, properties: list[Property]) -> tuple[list[str], Margins]:
    return [prop.name for prop in properties], find_margins(graph, properties)


def _judge(names: list[str], found: Margins, error: type[InvalidError]) -> None:
    require_each(
        found.fits, lambda i: f"{names[found.owner[i]]}: the network may overflow in this region", error
    )
    require_each(
        found.margin > 0,
        lambda i: (
            f"{names[found.owner[i]]}: the bound does not hold in subdomain {found.subdomain[i]}: "
            f"expected a margin above 0, found {found.margin[i]:.6g}"
        ),
        error,
    )
