"""Ascend C: a formula as operator folders of CANN's ops-nn. A spec that does not use it does not pay to import it."""

from opgen.backends.kernel import Kernel, Platform
from opgen.recipes.operator import Operator


def lower(operator: Operator, platform: Platform) -> Kernel:
    from opgen.backends.ascendc.port import lower_port

    return lower_port(operator, platform)


def obstacle(operator: Operator) -> str:
    """Why the operator's formula has no Ascend C kernel, if it has none."""
    from opgen.backends.ascendc.port import obstacle_of

    return obstacle_of(operator)


def slowness(operator: Operator) -> str:
    """Why the kernel that it has is no good default."""
    from opgen.backends.ascendc.port import slowness_of

    return slowness_of(operator)
