"""The `reach` back end: safety from every start state, by reachability over zonotopes."""
