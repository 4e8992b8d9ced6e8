"""VNN-LIB queries in the conventions of VNN-COMP and of the standard's solver interface (docs/vnncomp.md)."""

from reinproof.commands.solving.benchmark import SolvedInstance, run_instances
from reinproof.commands.solving.solutions import Solution
from reinproof.commands.solving.solver import solve

__all__ = ["Solution", "SolvedInstance", "run_instances", "solve"]
