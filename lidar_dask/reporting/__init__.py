"""A job's state, and the log, progress and report that are derived from it."""
