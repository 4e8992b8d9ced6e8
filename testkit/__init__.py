"""What the tests and the benchmarks share: small models, sample projects, and other tools as oracles."""
