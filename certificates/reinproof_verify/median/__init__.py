"""The rules that median smoothing adds to those of safety, as docs/format/median.md defines them."""
