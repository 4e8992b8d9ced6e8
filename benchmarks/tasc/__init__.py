"""The safety search: its speed and tightness against the paper's algorithm, and whole episodes.

`python -m benchmarks tasc.speed` runs one group, and `python -m benchmarks.tasc.speed 4` tries four seeds.
"""
