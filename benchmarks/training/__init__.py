"""The tables of docs/training.md. They take CPU hours: run `python -m benchmarks.training --help`."""
