"""`--shard`: compile a share of a target's files. The only result is a filled compiler cache."""
