"""`vbuild build`: build wheels and images for the selected targets."""
