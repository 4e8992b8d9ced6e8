"""Trying a spec out in seconds, with no proof: the steps of `lint` that back ends share."""
