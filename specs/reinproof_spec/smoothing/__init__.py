"""A policy with a median, and its samples. docs/format/median.md defines the noise."""

from reinproof_spec.smoothing.policy import Smoothed, SmoothedPolicy
from reinproof_spec.smoothing.sampling import draw_samples
from reinproof_spec.smoothing.trials import TRIALS, count_followers

__all__ = ["TRIALS", "Smoothed", "SmoothedPolicy", "count_followers", "draw_samples"]
