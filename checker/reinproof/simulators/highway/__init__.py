"""A compiled step for highway-env's highway, highway-fast, two-way and exit roads (docs/simulators.md).

`blueprint` describes an environment as plain data, `compiled` plays it on flat states with numba alone, and
only `library` and `adapter` import highway-env.
"""
