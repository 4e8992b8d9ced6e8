"""One module or package for each command, and the session that they share."""
