"""The check of `tasc` certificates, as docs/format/safety.md defines it."""
