"""Runs a network over a cloud: each point's inputs from its features, and its class from those of all around it."""

from .training import input_executor, network_inputs

__all__ = ["input_executor", "network_inputs"]
