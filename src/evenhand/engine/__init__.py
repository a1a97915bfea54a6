"""Decides who goes next and where. No I/O, no clock and no randomness."""
