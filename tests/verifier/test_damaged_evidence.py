"""Whatever a signed column holds, `verify` gives an answer and no traceback."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.verifier.desk import proof_columns
from tests.verifier.forge import with_claim, with_columns, with_entry

SPLIT_REASON = proof_columns(
    method=[2], rows=[2], children=[2, 0, 0], weights=[1] * 6, split_neuron=[0], split_point=[0]
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(data=st.data())
def test_no_damage_proves_the_radius_that_an_attack_breaks(desk, safe, data):
    # Everything is in order but the bounds themselves, which are false at radius 1.75.
    false = with_columns(
        with_claim(safe, radius=1.75), SPLIT_REASON | {"tree.radius": [1.75], "reason.radius": [1.75]}
    )
    name = data.draw(st.sampled_from(sorted(false.evidence)))
    column = false.evidence[name]
    finite = {"allow_nan": False, "allow_infinity": False}
    values = data.draw(arrays(column.dtype, st.integers(1, 4), elements=finite))
    if len(column) and data.draw(st.booleans()):
        damaged = with_entry(false, name, data.draw(st.integers(0, len(column) - 1)), values[0])
    else:
        damaged = with_columns(false, {name: np.resize(values, max(len(column) + len(values) - 2, 0))})
    assert desk.verify(damaged).valid is False
