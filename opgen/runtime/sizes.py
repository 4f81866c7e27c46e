"""Questions about sizes that may depend on data, as those of `x[mask]` do under torch.compile.

Python cannot branch on such a size. As in torch, it is taken for an ordinary one: not 0, and not a 1 that broadcasts.
"""

import torch


def known(condition: bool) -> bool:
    """False if only the data can tell."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # slow, and eager calls never need it

    return guard_or_false(condition)


def assume(condition: bool) -> bool:
    """True if only the data can tell, and then the compiled code checks it."""
    if isinstance(condition, bool):
        return condition
    if known(torch.sym_not(condition)):
        return False
    torch._check(condition)
    return True
