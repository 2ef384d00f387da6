"""The Cython kernels, which the engines on the host share, and their loading."""
