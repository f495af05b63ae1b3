"""Nets on photos of 224x224."""
