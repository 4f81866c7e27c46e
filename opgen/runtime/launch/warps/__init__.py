"""Launches on a chip that keeps a tile in the registers of its threads."""
