"""The check of refutations, as docs/format/bounds.md defines it. It searches for nothing."""
