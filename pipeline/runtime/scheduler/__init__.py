"""The process's one pool of workers, and the native code that they run."""
