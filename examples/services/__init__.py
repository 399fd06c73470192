"""A model behind FastAPI, and behind Ray Serve."""
