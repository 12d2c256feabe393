"""Runs a network over a cloud: each point's inputs from its features, and its class from those of all around it."""

from .run import NetworkRun
from .step import network_step
from .training import input_executor, network_inputs

__all__ = ["NetworkRun", "input_executor", "network_inputs", "network_step"]
