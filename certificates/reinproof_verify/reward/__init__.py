"""The check of `receps` certificates, as docs/format/reward.md defines it."""
