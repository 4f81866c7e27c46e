"""What every generated operator shares: routing, registration, launching and checks. It needs only torch."""

# Torch comes first: importing Triton before it crashes on Ascend and MLU.
import torch

from .target import Target, Tiling, Unsupported

if torch.__version__ < "2.9.0a0":
    raise ImportError(f"generated operators need torch 2.9 or later, for `get_kernel`; this is {torch.__version__}")

__all__ = ["Target", "Tiling", "Unsupported"]
