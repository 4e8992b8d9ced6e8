"""Equations as a simulator, and their test against a real one."""
