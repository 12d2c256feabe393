"""Makes a model from labelled tiles: samples them, fits trees, and scores the result."""
