"""Checked manylinux wheels for CUDA, C++ and Rust packages."""

__version__ = "0.1.0"
