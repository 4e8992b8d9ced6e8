"""Measurements against peers. Each module has `run() -> list[Row]`."""
