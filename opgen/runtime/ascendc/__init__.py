"""The host side of Ascend C kernels."""
