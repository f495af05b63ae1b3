"""Recommenders and tables beside PyTorch."""
