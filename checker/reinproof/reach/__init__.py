"""The `reach` back end: safety from every start state, by reachability over zonotopes.

From the top down:

- `certification` shares the effort between proving and `attack`, and searches the radius.
- `prover` runs several ways to a proof side by side: `pieces` splits the start box, and `closure` adds
  cells, on the grids that `grids` derives from a `survey` and from `coordinates`.
- `work` hands roots to the workers, whose `exploration` carries them forward and logs their `trees`.
- `stepping` takes `sets` through one step, with the `interpreter` of programs over affine `forms`.
"""

from reinproof.reach.entry import Reach

__all__ = ["Reach"]
