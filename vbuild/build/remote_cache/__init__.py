"""`--cache-from` and `--cache-to`. Whatever fails here is only a warning."""
