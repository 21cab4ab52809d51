"""Decide what can be reused from the last build: its wheel, its build directory, or nothing."""
