"""Native kernels. Each is a frozen dataclass of what is compiled in, and a block of arguments."""
