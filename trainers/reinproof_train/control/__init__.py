"""Training a dense network on any simulator, behind the spec's own noise and history."""
