"""This machine: its cores, memory and GPUs, and what a call costs on them."""
