import numpy as np
import pytest

from testkit.equations import spec_of
from testkit.models import write_mlp


@pytest.fixture
def linear(tmp_path):
    """A spec whose policy is one matrix."""

    def linear(weight, plant, requirement, query, bias=None, **options):
        model = write_mlp(tmp_path / "policy.onnx", [(weight, bias or np.zeros(len(weight)))])
        return spec_of(plant, requirement, query, model=model, **options)

    return linear
