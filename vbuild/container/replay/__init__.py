"""Replay a command if it is on record, and all that it saw then is the same now."""
