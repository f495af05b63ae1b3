"""Measures a live session: its warm calls, and an Optuna study beside plain PyTorch."""
