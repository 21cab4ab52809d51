"""The steps of a runtime image. They run on its own Python, with only the standard library."""
