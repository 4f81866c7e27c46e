"""Launching Triton kernels. Only kernel sources import this, so importing an operator does not need Triton."""
