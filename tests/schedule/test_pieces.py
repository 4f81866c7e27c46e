"""Cutting stores along their seams changes no value, and leaves nothing to choose or to divide."""

import pytest
from evaluation import Machine, drawn, variant_of

from opgen.ir.index import Derived
from opgen.schedule.pieces import in_pieces

CLEAN_CUTS = {
    "cat([x, y * 2], -1)": 2,
    "cat([x, y, -x], 0)": 3,
    "a, b = pair.chunk(2, -1); cat([-b, a], -1)": 2,
    "stack([x, y], -1).flatten(1)": 2,
    "(x * y).view(-1)": 1,
    "pad(x, (1, 2))": 3,
    "cat([x, y], -1) * sum(x)": 2,
}
OTHERS = [
    "cat([x, y], -1).softmax(-1)",
    "cat([x, y], -1).cumsum(-1)",
    "cat([x, y], -1).flip(-1)[:, ::3]",
    "x[:, : width // 2] * 2, x.T.reshape(-1) + y.view(-1)",
    "x[:, 1:3] *= y[:, :2]; x[:, 2:] += 1",
    f"cat([{', '.join(f'x * {number}' for number in range(20))}], -1)",
]


@pytest.mark.parametrize("text", [*CLEAN_CUTS, *OTHERS], ids=lambda text: text[:50])
def test_the_pieces_store_what_the_whole_does(text):
    variant = variant_of(text)
    for program in (variant.forward, variant.backward):
        inputs, pieces = drawn([program]), in_pieces(program)
        pieces.verify()
        assert Machine(inputs).run(pieces).outputs == pytest.approx(Machine(inputs).run(program).outputs)


@pytest.mark.parametrize(("text", "count"), CLEAN_CUTS.items())
def test_a_piece_neither_chooses_nor_divides(text, count):
    pieces = in_pieces(variant_of(text).forward)

    atoms = [atom for node in pieces.nodes if node.operation == "index" for atom in node.detail.atoms]
    assert len(pieces.stores) == count
    assert not any(isinstance(atom, Derived) for atom in atoms)
    assert not any(node.operation == "where" for node in pieces.nodes)
