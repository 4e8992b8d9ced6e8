"""Training a convolutional network on an Atari game whose reachable states are few enough to map."""
