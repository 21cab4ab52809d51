"""Cache-mount hazards and drift, in anyone's Dockerfiles and CI scripts."""
