"""The verifier of `falsification` certificates (docs/format/falsification.md)."""
