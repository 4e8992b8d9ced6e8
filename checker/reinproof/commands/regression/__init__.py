"""`regress`: whether specs still earn what their baseline certificates record."""

from reinproof.commands.regression.baseline import Baseline, regress
from reinproof.commands.regression.comparison import Comparison

__all__ = ["Baseline", "Comparison", "regress"]
