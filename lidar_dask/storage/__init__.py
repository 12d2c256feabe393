"""Where files live: finding and reading inputs, and committing outputs."""
