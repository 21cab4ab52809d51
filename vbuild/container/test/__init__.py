"""The test step, which decides whether a wheel may be published."""
