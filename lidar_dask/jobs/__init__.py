"""Running a planned job on a cluster."""
