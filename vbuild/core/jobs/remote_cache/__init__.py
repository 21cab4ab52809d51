"""`--cache-from` and `--cache-to`. A failure here is a warning, unless it loses a shard's work."""
