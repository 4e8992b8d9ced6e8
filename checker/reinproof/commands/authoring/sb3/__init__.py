"""`init` for a Stable-Baselines3 checkpoint. Nothing else in reinproof opens a pickle that a user gave."""
