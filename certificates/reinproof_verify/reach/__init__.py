"""The check of `reach` evidence, which docs/format/reach.md defines."""
