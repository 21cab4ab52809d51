"""Checked manylinux wheels for CUDA, C++ and Rust packages."""

__version__ = "0.2.0"
