"""Triton for a chip that keeps a tile in the registers of its threads. It needs tuples, and so Triton 3.5."""
