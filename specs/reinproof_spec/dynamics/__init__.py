"""A plant's equations, as straight-line programs. Importing this package loads no numerical library."""
