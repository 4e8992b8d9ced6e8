"""The spec language and plain VNN-LIB queries."""
