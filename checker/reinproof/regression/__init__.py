"""`regress`: whether specs still earn what their baseline certificates record."""

from reinproof.regression.baseline import Baseline, regress
from reinproof.regression.comparison import Comparison

__all__ = ["Baseline", "Comparison", "regress"]
