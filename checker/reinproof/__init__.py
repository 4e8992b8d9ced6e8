"""Prove what a reinforcement-learning policy does under attack."""
