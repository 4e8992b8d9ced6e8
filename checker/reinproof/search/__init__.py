"""The search for trees of safe states, which the `tasc` and `median-smoothing` back ends share.

A back end inspects a `SafetyTask` and calls its `search` with an `ActionBounder` and a `PathAttacker`. Those
and the `Stepper` are in `protocols`. Behind the task, from the top down:

- `schedule` shares the effort between starts, and between proving, attacking and refining.
- `best_first` finds the cheapest unsafe path. With `bound_oracle` it is the proof, and with `pgd_oracle` it
  guides `attack`.
- `refinement` spends branch and bound on the edges of unsafe paths, and `pruning` on those above large
  subtrees.
- `forest` steps the simulator, and owns all that is known of each node and edge.
- `guides` lets a simulator without snapshots step ahead of the search.
- `monitor` tells the user how the search stands, and with `forecast` whether it can finish.
- `trees`, `columns` and `claims` turn the result into a certificate's evidence and claim.

Names are imported on first use, so that radii and `Threat` do not load torch. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
