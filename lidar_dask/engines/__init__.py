"""The CPU and GPU engines, and the interface that they share."""
