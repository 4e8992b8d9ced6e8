"""The rules for a plain VNN-LIB query, as docs/format/network.md defines them."""
