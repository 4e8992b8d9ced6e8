"""The small graph form on which every bound is computed."""

from reinproof_spec.graph.evaluation import evaluate
from reinproof_spec.graph.nodes import Graph

__all__ = ["Graph", "evaluate"]
