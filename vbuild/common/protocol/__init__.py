"""The data that passes between the host and the container: stage settings and events.

The few helpers that both sides need are here too. Everything in this package uses only the standard
library. A runtime image may have Python 3.8, so what its step imports must run there.
"""
