"""Watch which files a build's processes use. docs/caching.md says what is decided from that."""
