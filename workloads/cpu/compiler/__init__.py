"""From native routines to callable addresses: child processes, the disk cache and the linker."""
