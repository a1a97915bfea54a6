"""Start, watch and stop work."""
