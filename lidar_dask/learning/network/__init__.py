"""Fits a network to labelled points. Only `module`, `patches` and `fit` import PyTorch."""
