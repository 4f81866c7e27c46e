"""An operator that only its torch reference describes."""

from .base import Recipe


class Reference(Recipe):
    """Everything is found by running the reference, which is what the base class does."""

    floats_set_shapes = True
