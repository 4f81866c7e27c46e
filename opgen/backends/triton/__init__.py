"""A formula as Triton kernels, in the language of Triton 3.0."""
