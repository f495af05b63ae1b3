"""Builds podring's container image from a build folder, with no base image and no daemon."""
