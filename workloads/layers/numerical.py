"""Layers of numerical methods that no others can express."""
