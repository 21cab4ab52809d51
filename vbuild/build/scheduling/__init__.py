"""Which target runs when and where, what it reports, and when its wheel is published."""
