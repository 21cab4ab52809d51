"""Renders the CI pipelines.

A pipeline refers to targets by name, so it repeats no image or version from the manifest.
"""
