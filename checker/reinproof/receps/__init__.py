"""Lower bounds on the mean return of a noisy policy under attack."""
