"""Lowering: a recipe, in one kernel language, for one platform. It decides everything that templates lay out."""
