"""`vbuild test`: run the built wheels' tests on this machine's GPU."""
