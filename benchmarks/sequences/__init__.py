"""Forecasting and text models beside PyTorch."""
