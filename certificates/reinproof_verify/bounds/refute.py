"""The rules for refutations: every leaf has a positive margin, and nothing can overflow."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from reinproof_spec.executors import Executor
from reinproof_spec.graph.nodes import Graph
from reinproof_verify.answers import InvalidError, require, require_each
from reinproof_verify.bounds.forest import Margins
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.margins import find_margins
from reinproof_verify.bounds.proofs import Property

_COORDINATES_IN_A_TASK, _FEWEST_IN_A_TASK = 2**21, 32
_PARTS_A_WORKER, _MOST_IN_A_PART = 4, 2**16
_FEW_TASKS = 4  # so many are done here sooner than workers could start


def require_refuted(
    graph: Graph, properties: Iterable[Property], workers: Executor, error: type[InvalidError] = InvalidError
) -> Iterator[int]:
    """Check each property as it arrives, and now and then yield how many are done."""
    layers = Layers(graph)
    tasks = _tasks(
        properties, max(_COORDINATES_IN_A_TASK // layers.coordinates, _FEWEST_IN_A_TASK), workers.count
    )
    first = list(islice(tasks, _FEW_TASKS + 1))
    spread = workers.map if len(first) > _FEW_TASKS else map
    for done, names, margins in spread(partial(_run, layers), chain(first, tasks)):
        _judge(names, margins, error)
        yield done


def _tasks(properties: Iterable[Property], least: int, workers: int) -> Iterator[tuple[int, list[Property]]]:
    """Tasks of at least `least` subdomains, each with the number of properties that are done once it is."""
    task, size, done = list[Property](), 0, 0
    for prop in properties:
        for part in _parts(prop, least, workers):
            if size >= least:
                yield done, task
                task, size = [], 0
            task.append(part)
            size += len(part.refutation.subdomains.children) if part.refutation.subdomains else 1
        done += 1
    if task:
        yield done, task


def _parts(prop: Property, least: int, workers: int) -> Iterable[Property]:
    if not (tree := prop.refutation.subdomains):
        return [prop]
    expected, actual = len(prop.limits), tree.weights.shape[1]
    require(actual == expected, f"{prop.name}: expected weights for {expected} rows, found {actual}")
    # Each part starts again from the root, in small batches, so cut no more often than the workers need.
    size = max(min(len(tree.children) // (_PARTS_A_WORKER * (workers - 1) + 1), _MOST_IN_A_PART), least)
    return (replace(prop, refutation=replace(prop.refutation, subdomains=part)) for part in tree.parts(size))


def _run(layers: Layers, task: tuple[int, list[Property]]) -> tuple[int, list[str], Margins]:
    done, properties = task
    return done, [prop.name for prop in properties], find_margins(layers, properties)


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
