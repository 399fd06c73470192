"""The `cpu` back end: numba kernels on explicit vectors."""
