"""The `proof.*` columns, read into refutations whose hints are well formed."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph.matrices import Matrix
from reinproof_spec.graph.nodes import Graph
from reinproof_verify.answers import require_each
from reinproof_verify.bounds.activations import SLOPE_STEPS
from reinproof_verify.bounds.relaxation import number_neurons
from reinproof_verify.columns import UNSIGNED, Columns


@dataclass(frozen=True, eq=False)
class Subdomains:
    """A complete tree, breadth first, with one row for each subdomain."""

    children: Integers
    weights: Floats  # [subdomains, rows]
    split_neuron: Integers  # -1 unless the subdomain has two children
    split_point: Floats
    slopes: Matrix  # sparse [subdomains, neurons]: 1 more than the step
    multipliers: Matrix  # sparse [subdomains, neurons]: positive for an upper end, negative for a lower


@dataclass(frozen=True, eq=False)
class Refutation:
    method: int
    subdomains: Subdomains | None = None


def read_refutations(columns: Columns, graph: Graph) -> list[Refutation]:
    method = columns.take("proof.method", "u8", None)
    rows = columns.take("proof.rows", UNSIGNED, len(method))
    counts = columns.take("proof.pieces", UNSIGNED, len(method))
    require_each(
        method <= np.where(counts > 0, 2, 1),
        lambda i: f"refutation {i}: there is no method {method[i]} for {counts[i]} subdomains",
    )
    require_each(
        (counts > 0) | (rows == 0), lambda i: f"refutation {i} has no subdomains, but {rows[i]} rows"
    )
    children = columns.take("proof.children", "u8", int(counts.sum()))
    _require_trees(children, counts)
    weights = columns.take("proof.weights", "f16", int(counts @ rows))
    require_each(weights >= 0, lambda i: f"row weight {i} is negative: {weights[i]}")

    neurons = range(graph.input_size, max(numbers.stop for numbers in number_neurons(graph).values()))
    split_neuron, split_point = _read_splits(columns, children, neurons.stop)
    slopes, multipliers = (
        _read_slopes(columns, children, neurons),
        _read_multipliers(columns, children, neurons),
    )

    refutations = [Refutation(each) for each in method.tolist()]
    ends, weight_ends = counts.cumsum(), (counts * rows).cumsum()
    for i in np.flatnonzero(counts):
        own = slice(ends[i] - counts[i], ends[i])
        table = weights[weight_ends[i] - counts[i] * rows[i] : weight_ends[i]].reshape(counts[i], rows[i])
        subdomains = Subdomains(
            children[own], table, split_neuron[own], split_point[own], slopes[own], multipliers[own]
        )
        refutations[i] = Refutation(int(method[i]), subdomains)
    return refutations


def _require_trees(children: Integers, counts: Integers) -> None:
    """The leaves cover the region if each tree lists exactly the children that its subdomains call for."""
    owner = np.repeat(np.arange(len(counts)), counts)
    require_each(children <= 2, lambda i: f"refutation {owner[i]}: a subdomain has {children[i]} children")
    promised = (counts > 0).cumsum()[owner] + (children - 1).cumsum()
    remaining = counts.cumsum()[owner] - np.arange(len(children)) - 1
    require_each(
        (promised == 0) == (remaining == 0),
        lambda i: (
            f"refutation {owner[i]}: the subdomains do not cover the region: "
            f"{promised[i]} more are needed, and {remaining[i]} more are listed"
        ),
    )


def _read_splits(columns: Columns, children: Integers, neuron_count: int) -> tuple[Integers, Floats]:
    splits = np.flatnonzero(children == 2)
    neuron, point = np.full(len(children), -1), np.zeros(len(children))
    neuron[splits] = columns.take("proof.split_neuron", UNSIGNED, len(splits))
    point[splits] = columns.take("proof.split_point", "f32", len(splits))
    require_each(neuron < neuron_count, lambda i: f"a split names neuron {neuron[i]}, of {neuron_count}")
    return neuron, point


def _read_slopes(columns: Columns, children: Integers, neurons: range) -> Matrix:
    subdomain, neuron = _read_entries(columns, "slope", len(children), neurons)
    step = columns.take("proof.slope_step", "u8", len(neuron))
    require_each(
        step <= SLOPE_STEPS, lambda i: f"slope {i} is outside its range: step {step[i]} of {SLOPE_STEPS}"
    )
    return sparse.csr_array((step + 1.0, (subdomain, neuron)), (len(children), neurons.stop))


def _read_multipliers(columns: Columns, children: Integers, neurons: range) -> Matrix:
    subdomain, neuron = _read_entries(columns, "multiplier", len(children), neurons)
    upper = columns.take("proof.multiplier_upper", "bool", len(neuron))
    value = columns.take("proof.multiplier_value", "f16", len(neuron))
    require_each(value >= 0, lambda i: f"multiplier {i} is negative: {value[i]}")
    return sparse.csr_array(
        (np.where(upper, value, -value), (subdomain, neuron)), (len(children), neurons.stop)
    )


def _read_entries(
    columns: Columns, kind: str, subdomain_count: int, neurons: range
) -> tuple[Integers, Integers]:
    counts = columns.take(f"proof.{kind}s", UNSIGNED, subdomain_count)
    neuron = columns.take(f"proof.{kind}_neuron", UNSIGNED, int(counts.sum()))
    require_each(
        (neuron >= neurons.start) & (neuron < neurons.stop),
        lambda i: f"{kind} {i} names neuron {neuron[i]}, and the activations have {neurons}",
    )
    subdomain = np.repeat(np.arange(subdomain_count), counts)
    rising = np.diff(subdomain * neurons.stop + neuron) > 0
    require_each(rising, lambda i: f"{kind} {i + 1}: a subdomain's neurons must rise")
    return subdomain, neuron
