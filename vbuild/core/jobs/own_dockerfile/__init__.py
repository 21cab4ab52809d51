"""Builds through a Dockerfile that the project has written itself."""
