"""A job's state, and the progress and report that are derived from it."""
