"""A row gather as a CANN operator."""

from opgen.backends.ascendc.interface import CannOperator, Tensor
from opgen.backends.ascendc.memory import Footprint
from opgen.backends.ascendc.names import entry_name
from opgen.recipes.operator import Operator
from opgen.translation import Phrase


def operators(operator: Operator) -> list[CannOperator]:
    table = Tensor("table", Phrase("Two dimensions."))
    indices = Tensor("indices", Phrase("Rows of the table. Any other value stops the kernel."), ("int64", "int32"))
    out = Tensor("out", Phrase("The shape of the indices, and then the table's width."))
    gather = CannOperator(
        folder="ascendc",
        stem=operator.name,
        entry=entry_name(operator),
        recipe="gather",
        inputs=(table, indices),
        outputs=(out,),
        footprint=Footprint(inputs=1),
        kernel={},
        fields=["int64_t tableRows;"],
        headers=["op_host/common/gather_launch.h"],
    )
    return [gather]
