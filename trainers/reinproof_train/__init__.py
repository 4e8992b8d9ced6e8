"""Trainers for policies that earn certificates."""
