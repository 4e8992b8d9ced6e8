"""By how much each refutation holds. Workers run this arithmetic, and `refute.py` judges the result."""

from collections.abc import Iterator, Sequence

import numpy as np

from reinproof_verify.bounds.forest import Forest, Margins
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.linear import LinearCheck
from reinproof_verify.bounds.proofs import QUADRATIC, Property
from reinproof_verify.bounds.quadratic import QuadraticCheck
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.bounds.relaxation import Relaxation


def find_margins(layers: Layers, properties: Sequence[Property]) -> Margins:
    # Once glibc has freed a large block, it reuses smaller ones in place of mapping fresh pages for each.
    np.empty(31 * 2**20, np.uint8)
    groups, found = dict[tuple[int, bool], list[int]](), []
    for index, prop in enumerate(properties):
        groups.setdefault((prop.refutation.method, prop.refutation.subdomains is None), []).append(index)
    with np.errstate(all="ignore"):
        for (method, whole), indices in groups.items():
            group = [properties[index] for index in indices]
            if whole:
                parts = _whole(layers, method, group)
            elif method == QUADRATIC:
                parts = QuadraticCheck(layers, Forest(group)).margins()
            else:
                parts = LinearCheck(layers, Forest(group), method).margins()
            found += [part._replace(owner=np.array(indices)[part.owner]) for part in parts]
    return Margins(*map(np.concatenate, zip(*found, strict=True)))


def _whole(layers: Layers, method: int, properties: Sequence[Property]) -> Iterator[Margins]:
    """A property without subdomains holds if one of its rows always exceeds its limit."""
    sharing: dict[Regions, list[int]] = {}
    for index, prop in enumerate(properties):
        sharing.setdefault(prop.region, []).append(index)
    distinct = list(sharing)
    for start in range(0, len(distinct), layers.batch):
        regions = distinct[start : start + layers.batch]
        indices, region_of = np.array([(i, at) for at, each in enumerate(regions) for i in sharing[each]]).T
        batch = [properties[index] for index in indices]
        property_of = np.repeat(np.arange(len(batch)), [len(each.limits) for each in batch])
        rows, owners = np.concatenate([each.rows for each in batch]), region_of[property_of]
        bounds = Relaxation(layers, Regions.join(regions), substitutes=method == 1)
        margin, limits = np.full(len(batch), -np.inf), np.concatenate([each.limits for each in batch])
        for least in (bounds.least_by_intervals, bounds.least):  # the costly one only where it is needed
            left = margin[property_of] <= 0
            np.maximum.at(margin, property_of[left], least(rows[left], owners[left]) - limits[left])
        yield Margins(indices, np.zeros(len(batch), int), bounds.fits[region_of], margin)
