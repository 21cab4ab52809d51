"""The compile step, and the toolchain checks that come before it."""
