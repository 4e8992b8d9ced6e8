"""The driver as training computes it, against the model that is exported and against auto_LiRPA."""

import onnxruntime
import pytest
import torch
from torch import nn

from reinproof_spec.errors import InputError
from reinproof_train.config import Architecture
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.grey_filters import Bands
from reinproof_train.driving.losses import margin_lower_bounds
from reinproof_train.driving.scene import ACTIONS
from reinproof_train.networks import require_fit, to_onnx
from testkit.lirpa import Lirpa

SHAPE = (1, 32, 3)
ARCHITECTURES = {
    "default": Architecture(),
    "tiling": Architecture(convolutions=((4, 4, 4), (5, 2, 2))),
    "with a remainder": Architecture(convolutions=((4, 3, 3),)),
    "bands": Architecture(bands=((-1000.0, 79.0), (154.0, 215.0))),
}


class Whole(nn.Module):
    def __init__(self, driver):
        super().__init__()
        self.driver = driver

    def forward(self, frames):
        return self.driver.q(self.driver.perceive_by_convolutions(frames, frames[:, :0]))


def driver_and_frames(name):
    torch.manual_seed(0)
    return Driver(SHAPE, 0, ARCHITECTURES[name]), 255 * torch.rand(4, 96)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_training_computes_what_onnxruntime_does(name):
    driver, frames = driver_and_frames(name)
    session = onnxruntime.InferenceSession(to_onnx(Whole(driver), 96, ["scores"]))
    (scores,) = session.run(None, {"input": frames.numpy()})
    torch.testing.assert_close(driver(frames, frames[:, :0]), torch.from_numpy(scores), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_its_intervals_are_those_of_auto_lirpa(name):
    driver, frames = driver_and_frames(name)
    layers = nn.Sequential(driver.grey_filter, *driver.encoder, *driver.estimator, *driver.q)
    images, units = frames.reshape(-1, *SHAPE), torch.eye(ACTIONS)
    rows = (units[None] - units[:, None]).flatten(0, 1).expand(4, -1, -1)
    theirs, _ = Lirpa(layers, images[:1]).bounds(images, 2.0, rows=rows, method="IBP")
    ours = margin_lower_bounds(driver.q, driver.estimate_box(frames, frames[:, :0], 2.0))
    torch.testing.assert_close(ours.flatten(1), theirs, rtol=1e-4, atol=1e-5)


def test_bands_leave_no_doubt_until_a_pixel_can_reach_an_edge():
    bands, greys = Bands([(154.0, 215.0)]), torch.tensor([[[99.0, 132, 176]]])
    narrow, wide = bands.box(greys, 21.5), bands.box(greys, 22.5)
    assert narrow.lower.tolist() == narrow.upper.tolist() == [[[0, 0, 1]]]
    assert (wide.upper - wide.lower).tolist() == [[[0, 1, 1]]]


def test_convolutions_that_do_not_fit_are_the_configs_fault():
    convolutions = ((24, 4, 2), (32, 5, 2), (32, 5, 2))
    require_fit(convolutions, 28, "my.toml")
    assert Driver((1, 28, 3), 0, Architecture(convolutions=convolutions)).encoder[-2].in_features == 32
    with pytest.raises(InputError, match=r"my.toml: network.convolutions: .* 28 pixels or more, .* has 27"):
        require_fit(convolutions, 27, "my.toml")
