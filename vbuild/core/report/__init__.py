"""Progress displays and results of a build, for people and for scripts."""
