"""The two 910 SoCs have the same cores."""

from .ascend910b import forward

__all__ = ["forward"]
