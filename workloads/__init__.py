"""What can be computed, and by whom. Knows nothing of file formats or event loops."""
