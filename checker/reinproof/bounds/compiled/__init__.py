"""The bounds of propagation.py as compiled loops, for a graph on the CPU.

Each member of a batch is bounded on its own, so its data stay in cache and its result does not depend on the
other members. Only `layout` may be imported early: the other modules import numba.
"""
