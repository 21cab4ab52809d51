"""The state and the locks that vbuild keeps on the machine where it runs."""
