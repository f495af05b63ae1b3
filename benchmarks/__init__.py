"""Measures podring beside PyTorch DDP. Run `python -m benchmarks --help`."""
