"""The small graph form on which every bound is computed."""
