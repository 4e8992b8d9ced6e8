"""Training from images on highway-env's straight roads, where the true state is known while training."""
