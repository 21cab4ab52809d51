"""Watch which files a build's processes use. docs/rebuilds.md explains how that is used."""
