"""The kernels in a wheel, and their sizes. This needs neither Docker nor CUDA."""
