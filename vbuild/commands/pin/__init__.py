"""`vbuild pin`: the base images' digests in the manifest, and the requirements in versions.lock."""
