"""What only large networks meet: compressed sparse maps, and a stop inside one bound."""

import torch

from reinproof.bounds import stopping
from reinproof.bounds.backward_crown import AffineStep, back_substitute
from reinproof.bounds.maps import Dense, Sparse


def test_a_large_sparse_map_and_its_gradient_are_those_of_its_matrix():
    generator = torch.Generator().manual_seed(0)
    rows, columns = (torch.randint(size, (20_000,), generator=generator) for size in (150, 200))
    entries, values, weights = (
        torch.randn(shape, dtype=torch.float64, generator=generator)
        for shape in (20_000, (2, 3, 200), (2, 3, 150))
    )
    sparse = Sparse(rows, columns, entries, (150, 200))
    matrix = entries.new_zeros(150, 200).index_put((rows, columns), entries, accumulate=True)
    assert sparse._compressed
    outputs = sparse(values.requires_grad_())
    torch.testing.assert_close(outputs, values @ matrix.T)
    torch.testing.assert_close(sparse.pull_back(weights), weights @ matrix)
    torch.testing.assert_close(torch.autograd.grad(outputs, values, weights)[0], weights @ matrix)


def test_a_stopped_bound_gives_no_result_and_later_ones_do(monkeypatch):
    monkeypatch.setattr(stopping, "_PATIENCE_SECONDS", 0)
    one, forms = torch.ones(1, 1), []
    steps = {1: AffineStep(((0, Dense(one)),), one, 0 * one)}
    with stopping.until(lambda: True):
        forms.append(back_substitute(steps, {1: one[None]}))
    assert not forms
    assert back_substitute(steps, {1: one[None]}).constant == 1
