"""Workloads made of a user's function: NumPy, `async def` or numba."""
