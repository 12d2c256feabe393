"""The ground filter's coarse steps, on blocks of 2 m. `blocks.py` runs them."""
