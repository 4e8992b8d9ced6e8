"""The `proof.*` columns, read into refutations whose hints are well formed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph.matrices import Matrix
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.limits import MAX_QUADRATIC_INPUTS, MAX_QUADRATIC_VALUES
from reinproof_verify.answers import require, require_each
from reinproof_verify.bounds.activations import SLOPE_STEPS
from reinproof_verify.bounds.layers import number_neurons
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.columns import UNSIGNED, Columns

QUADRATIC = 3  # the method


@dataclass(frozen=True, eq=False)
class Subdomains:
    """A complete tree or one of its `parts`, breadth first, with one row for each subdomain."""

    number: Integers  # in the complete tree
    first_child: Integers  # its number
    children: Integers
    weights: Floats  # [subdomains, rows]
    split_neuron: Integers  # -1 unless the subdomain has two children
    split_point: Floats
    slopes: Matrix  # sparse [subdomains, neurons]: 1 more than the step
    multipliers: Matrix  # sparse [subdomains, neurons]: positive for an upper end, negative for a lower
    tangent: Floats  # [subdomains, inputs] for a quadratic form, and else with no columns

    @staticmethod
    def join(trees: "Sequence[Subdomains]") -> "Subdomains":
        """Trees of one method, one after another, without their weights."""

        def joined(name: str) -> Matrix:
            parts = [
                getattr(tree, name)[:, :0] if name == "weights" else getattr(tree, name) for tree in trees
            ]
            return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)

        return Subdomains(*(joined(field.name) for field in fields(Subdomains)))

    def parts(self, size: int) -> "Iterator[Subdomains]":
        """Cut a complete tree into runs of about `size` in depth-first order, each with its ancestors.

        Every subdomain is in some run, and its bound depends only on its ancestors.
        """
        if (count := len(self.number)) < 2 * size:
            yield self
            return
        from scipy.sparse.csgraph import depth_first_order  # slow to import

        edges = np.ones(count - 1), np.arange(1, count), np.append(self.first_child, count) - 1
        order, parent = depth_first_order(sparse.csr_array(edges, (count, count)), 0)
        for run in np.array_split(order, count // size):
            path = [run[0]]
            while path[-1]:
                path.append(parent[path[-1]])
            chosen = np.union1d(run, path)
            yield Subdomains(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Refutation:
    method: int
    subdomains: Subdomains | None = None


@dataclass(frozen=True, eq=False)
class Property:
    """No input in the region gives outputs y with `rows @ y <= limits`, as the refutation claims to show."""

    name: str
    region: Regions  # properties that share this object share one pass of bounds
    rows: Floats
    limits: Floats
    refutation: Refutation


def read_refutations(columns: Columns, graph: Graph, format_version: int) -> list[Refutation]:
    method = columns.take("proof.method", "u8", None)
    rows = columns.take("proof.rows", UNSIGNED, len(method))
    counts = columns.take("proof.pieces", UNSIGNED, len(method))
    require_each(
        method <= np.where(counts > 0, QUADRATIC if format_version > 1 else 2, 1),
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

    is_quadratic = np.repeat(method == QUADRATIC, counts)
    tangents = np.zeros((0, graph.input_size))
    if is_quadratic.any():
        hints = np.diff(slopes.indptr) + np.diff(multipliers.indptr)
        _require_boxes(graph, children[is_quadratic], split_neuron[is_quadratic], hints[is_quadratic])
        tangents = columns.take_rows("proof.tangent", "f16", int(is_quadratic.sum()), graph.input_size)
        require_each(np.abs(tangents) <= 1, lambda i: f"tangent {i} is outside -1 to 1: {tangents[i]}")

    refutations = [Refutation(each) for each in method.tolist()]
    ends, weight_ends = counts.cumsum(), (counts * rows).cumsum()
    tangent_ends = (counts * (method == QUADRATIC)).cumsum()
    for i in np.flatnonzero(counts):
        own, count = slice(ends[i] - counts[i], ends[i]), counts[i]
        subdomains = Subdomains(
            np.arange(count),
            children[own].cumsum() - children[own] + 1,
            children[own],
            weights[weight_ends[i] - count * rows[i] : weight_ends[i]].reshape(count, rows[i]),
            split_neuron[own],
            split_point[own],
            slopes[own],
            multipliers[own],
            tangents[tangent_ends[i] - count : tangent_ends[i]]
            if method[i] == QUADRATIC
            else np.zeros((count, 0)),
        )
        refutations[i] = Refutation(int(method[i]), subdomains)
    return refutations


def _require_boxes(graph: Graph, children: Integers, split_neuron: Integers, hints: Integers) -> None:
    """The subdomains of quadratic forms are plain boxes, on a small graph."""
    inputs, values = graph.input_size, sum(node.size for node in graph.nodes)
    require(
        inputs <= MAX_QUADRATIC_INPUTS and values <= MAX_QUADRATIC_VALUES,
        f"a graph of {inputs} inputs and {values} values is too large for quadratic forms",
    )
    require_each(
        (children != 1) & (split_neuron < inputs) & (hints == 0),
        lambda i: f"quadratic subdomain {i} may only split an input, and have no slopes or multipliers",
    )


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
