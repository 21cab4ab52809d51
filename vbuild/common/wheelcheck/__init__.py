"""Read, check and pack a wheel file. Nothing here knows Docker or a container's paths."""


class WheelError(Exception):
    """A wheel cannot be read or repaired. The lines after the first say what to do."""
