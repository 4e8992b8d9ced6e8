"""A counterexample as the episode that it describes, in one form for every back end."""
