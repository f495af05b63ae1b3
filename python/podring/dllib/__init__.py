"""The helpers of bigdl.dllib that Orca's scripts import."""
