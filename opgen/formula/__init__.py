"""Formulas: text to a graph, the graph's derivative, and the order in which a kernel computes it."""
