"""From a program to results: plans, the scheduler, and `Model`."""
