"""Decodes and encodes LAZ chunks and records on the GPU."""
