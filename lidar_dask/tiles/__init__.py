"""The work on one tile: locating it, cutting strips for its neighbours' halos, and enriching it."""
