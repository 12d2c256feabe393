"""Features of points in memory, within an engine's memory limit."""
