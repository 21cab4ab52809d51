"""The code that runs both on the host and in containers."""
