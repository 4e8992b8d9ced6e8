"""`declare-reference`: episodes recorded from the deployed agent, which the spec's policy must reproduce."""
