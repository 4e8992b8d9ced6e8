"""Other tools, run beside ours as oracles and as yardsticks."""
