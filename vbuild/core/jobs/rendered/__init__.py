"""Builds through the Dockerfiles that vbuild renders."""
