"""The forest, best-first search and schedule that the tree-based back ends share."""
