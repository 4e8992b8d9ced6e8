"""Shortens a graph, since every node costs time in every bound.

An affine node with one reader is merged into it only where that keeps the allowances sound: no weights
cancel, so magnitudes are unchanged, and an overflow in the lost node still shows in one that remains.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.graph.matrices import (
    apply,
    as_matrix,
    from_matrix,
    gain,
    map_weights,
    shape_of,
    weights_of,
)
from reinproof_spec.graph.nodes import Activation, Convolution, Dense, LinearMap, Sparse
from reinproof_spec.graph.rounding import LARGEST, Draft, DraftNode

_OVERFLOW_MARGIN = 16  # float32 reaches 34 times LARGEST
_SMALL = 4096  # a matrix may grow by this many entries for the sake of one node fewer


def shorten(nodes: Sequence[DraftNode], output: int) -> list[DraftNode]:
    """The nodes that `output` needs, merged where possible. The output comes last."""
    needed = _needed(nodes, output)
    readers = Counter(source for node in needed for source in _sources(node))
    for position, node in enumerate(needed):
        if isinstance(node, Draft):
            needed[position] = _join_terms(_absorb_sources(node, needed, readers))
    return _needed(needed, len(needed) - 1)


def _sources(node: DraftNode) -> list[int]:
    if isinstance(node, Draft):
        return [source for source, _ in node.terms]
    return [node.source] if isinstance(node, Activation) else []


def _needed(nodes: Sequence[DraftNode], output: int) -> list[DraftNode]:
    live = {0, output}
    for position in range(output, 0, -1):
        if position in live:
            live.update(_sources(nodes[position]))
    renumbered = {old: new for new, old in enumerate(sorted(live))}
    kept = []
    for old in renumbered:
        node = nodes[old]
        if isinstance(node, Draft):
            node = replace(node, terms=tuple((renumbered[source], term) for source, term in node.terms))
        elif isinstance(node, Activation):
            node = replace(node, source=renumbered[node.source])
        kept.append(node)
    return kept


def _absorb_sources(node: Draft, nodes: Sequence[DraftNode], readers: Counter[int]) -> Draft:
    merged = replace(node, terms=())
    for source, outer in node.terms:
        inner = nodes[source]
        if isinstance(inner, Draft) and readers[source] == 1 and (part := _substitute(outer, inner)):
            merged = replace(
                merged,
                terms=merged.terms + part.terms,
                bias=merged.bias + part.bias,
                bias_magnitude=merged.bias_magnitude + part.bias_magnitude,
                roundings=max(merged.roundings, node.roundings + part.roundings),
                absolute=merged.absolute + part.absolute,
                hidden_growth=max(merged.hidden_growth, part.hidden_growth),
                additions=part.additions if len(node.terms) == 1 else 0,
            )
        else:
            merged = replace(merged, terms=(*merged.terms, (source, outer)))
    return merged


def _substitute(outer: LinearMap, inner: Draft) -> Draft | None:
    """outer(inner) as one node, or None if they must stay apart."""
    growth = inner.hidden_growth * max(1.0, _growth(outer, inner))
    if inner.relative or growth > _OVERFLOW_MARGIN:
        return None
    terms = []
    for source, term in inner.terms:
        product = _compose(outer, term)
        if product is None:
            return None
        terms.append((source, product))
    return Draft(
        terms=tuple(terms),
        bias=apply(outer, inner.bias[None])[0],
        bias_magnitude=apply(map_weights(np.abs, outer), inner.bias_magnitude[None])[0],
        roundings=inner.roundings,
        absolute=gain(outer) * inner.absolute,
        hidden_growth=growth,
        additions=inner.additions if _only_scales(outer) else 0,
    )


def _growth(outer: LinearMap, inner: Draft) -> float:
    """How far the inner node's magnitude can exceed both its sources' and its reader's."""
    over_sources = sum(gain(term) for _, term in inner.terms) + inner.bias_magnitude.max() / LARGEST
    if isinstance(outer, Convolution):
        return over_sources
    if isinstance(outer, Dense):
        weights = np.abs(outer.weight).max(axis=0)
    elif outer.is_layer:
        weights = np.zeros(outer.shape[1])
        np.maximum.at(weights, outer.columns, np.abs(outer.values))
    else:
        weights = np.abs(outer.values)
    least = weights.min(initial=np.inf)
    return min(over_sources, 1 / least) if least > 0 else over_sources


def _compose(outer: LinearMap, inner: LinearMap) -> LinearMap | None:
    """The product, if no weights cancel in it and it is about as cheap as its factors."""
    if isinstance(inner, Convolution):
        factors = _channel_factors(outer, inner.output_shape[0])
        return None if factors is None else replace(inner, weight=inner.weight * factors[:, None, None, None])
    if isinstance(outer, Convolution):
        factors = _channel_factors(inner, 1)
        return None if factors is None else replace(outer, weight=outer.weight * factors)
    one_path = _only_scales(outer) or (_is_wiring(inner) and np.bincount(inner.columns).max(initial=0) <= 1)
    if not (one_path or (_one_sign(outer) and _one_sign(inner))):
        return None
    if _is_wiring(outer) and _is_wiring(inner):
        entries = np.bincount(inner.rows, minlength=inner.shape[0])[outer.columns].sum()
    else:
        entries = shape_of(outer)[0] * shape_of(inner)[1]
    if entries > _entries(outer) + _entries(inner) + _SMALL:
        return None
    product = from_matrix(as_matrix(outer) @ as_matrix(inner))
    is_layer = not (_is_wiring(outer) and _is_wiring(inner))
    return replace(product, is_layer=True) if isinstance(product, Sparse) and is_layer else product


def _is_wiring(linear_map: LinearMap) -> TypeGuard[Sparse]:
    """Whether it is sparse by its operator. How a layer is stored must not change the graph's nodes."""
    return isinstance(linear_map, Sparse) and not linear_map.is_layer


def _entries(linear_map: Dense | Sparse) -> int:
    return linear_map.values.size if _is_wiring(linear_map) else math.prod(shape_of(linear_map))


def _only_scales(linear_map: LinearMap) -> bool:
    return _is_wiring(linear_map) and bool(np.bincount(linear_map.rows).max(initial=0) <= 1)


def _one_sign(linear_map: Dense | Sparse) -> bool:
    weights = weights_of(linear_map)
    return bool((weights >= 0).all() or (weights <= 0).all())


def _channel_factors(linear_map: LinearMap, channels: int) -> Floats | None:
    """One factor a channel, if the map does nothing but scale whole channels."""
    if not _is_wiring(linear_map):
        return None
    diagonal = np.arange(max(linear_map.shape))
    if not (np.array_equal(linear_map.rows, diagonal) and np.array_equal(linear_map.columns, diagonal)):
        return None
    factors = linear_map.values.reshape(channels, -1)
    return factors[:, 0] if (factors == factors[:, :1]).all() else None


def _join_terms(node: Draft) -> Draft:
    """Add up the terms that read one source, unless that would hide a rounded cancellation."""
    terms: list[tuple[int, LinearMap]] = []
    for source, term in node.terms:
        for position, (earlier_source, earlier) in enumerate(terms):
            if earlier_source == source and _is_wiring(earlier) and _is_wiring(term):
                first, second = as_matrix(earlier), as_matrix(term)
                if not node.roundings or (first.sign() * second.sign()).min() >= 0:
                    terms[position] = source, from_matrix(first + second)
                    break
        else:
            terms.append((source, term))
    return replace(node, terms=tuple(terms))
