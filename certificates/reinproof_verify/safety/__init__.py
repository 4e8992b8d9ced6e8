"""The check of safety certificates, as docs/format/safety.md and median.md define it."""
