"""Builds what a release offers for download: a tarball and a wheel."""
