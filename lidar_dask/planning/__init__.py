"""What a job has to do, decided without a cluster."""
