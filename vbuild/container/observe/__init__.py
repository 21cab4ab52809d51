"""Watch which files a build's processes use. docs/caching.md explains how that is used."""
