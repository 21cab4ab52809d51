"""`vbuild build`: from selected targets, through the engine, to wheels and images."""
