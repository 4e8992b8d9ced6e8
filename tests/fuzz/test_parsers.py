"""The fuzz targets, seeded: no input gives a traceback."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS, mutate


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input"


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=100)
@given(seed=st.integers(0, 2**32), junk=st.binary(max_size=8) | st.text(max_size=4).map(str.encode))
def test_a_damaged_input_is_read_or_refused(name, scratch, seed, junk):
    target, corpus = TARGETS[name]
    random = Random(seed)
    data = random.choice(corpus)
    cut = random.randrange(len(data))
    target(data[:cut], scratch)
    target(data[:cut] + junk + data[cut:], scratch)
    for _ in range(3):
        data = mutate(data, corpus, random)
        target(data, scratch)
