"""`declare-dynamics` and `(all-starts)`, read and lowered to the programs of `reinproof_spec.dynamics`."""
