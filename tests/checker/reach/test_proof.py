import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reinproof.reach.proof import Piece, Proof, splittable
from reinproof_spec.dynamics.program import Box
from reinproof_spec.limits import MAX_PIECE_DEPTH

STARTS = Box((0.0, -2.0), (1.0, 2.0))


def test_the_open_pieces_are_those_neither_halved_nor_proved():
    proof = Proof(radius=0)
    left, right = proof.split([Piece.of(STARTS)], [0])
    _, left_top, right_left, _ = proof.split([left, right], [1, 0])
    proof.proved = dict.fromkeys([left_top.path, right_left.path])
    lower, upper = proof.open_pieces(STARTS)
    assert lower.tolist() == [[0, -2], [0.75, -2]]
    assert upper.tolist() == [[0.5, 0], [1, 2]]
    assert proof.share == 0.5


@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from([0, 1, "prove"])), max_size=20))
def test_the_proved_share_and_the_open_pieces_make_up_the_start_box(moves):
    proof, pieces = Proof(radius=0), [Piece.of(STARTS)]
    for choice, move in moves:
        if not pieces:
            break
        piece = pieces.pop(choice % len(pieces))
        if move == "prove":
            proof.proved[piece.path] = None
        else:
            pieces += proof.split([piece], [move])
    lower, upper = proof.open_pieces(STARTS)
    assert lower.shape == upper.shape == (len(pieces), 2)
    assert proof.share + np.prod(upper - lower, axis=1).sum() / 4 == 1


@pytest.mark.parametrize(
    ("depth", "upper", "expected"),
    [
        (MAX_PIECE_DEPTH - 1, [2, 2], [True, True]),
        (MAX_PIECE_DEPTH, [2, 2], [False, False]),
        (0, [1, 2], [False, True]),
        (0, [2, np.nextafter(1, 2)], [True, False]),
    ],
)
def test_a_piece_is_halved_only_within_the_depth_and_where_it_has_a_middle(depth, upper, expected):
    piece = Piece((0,) * depth, np.ones(2), np.array(upper, np.float64))
    assert splittable([piece]).tolist() == [expected]
