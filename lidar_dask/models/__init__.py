"""Trained models: their trees, and their file."""
