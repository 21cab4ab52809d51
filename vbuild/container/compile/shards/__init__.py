"""`--shard`: compile a share of a target's files, into the compiler cache alone."""
