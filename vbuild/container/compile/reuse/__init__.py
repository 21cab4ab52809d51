"""How much of the last build can stay: its wheel, its build folder, or nothing."""
