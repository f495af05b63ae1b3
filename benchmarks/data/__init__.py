"""Measures how podring reads data: from servers, as CSV, beyond its memory, and at scale."""
