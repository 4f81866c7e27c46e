"""`test_fused_sums.py` has the specs. As `layouts.py`, these also run on a real GPU."""

import pytest
import torch
from layouts import IS_REAL, LONG, operator
from standin import DTYPES, assert_close, assert_equal, draw, exact, tensor


def test_a_harmless_product_is_fused():
    """So the other tests would see one that is not harmless."""
    x, y = tensor([1 + 2**-13]), tensor([-1 - 2**-12])
    assert operator("residue")(x, y).item() == 2**-26


@pytest.mark.parametrize("columns", [100, 4096, 40000, LONG] if IS_REAL else [100, LONG])
def test_a_difference_of_equal_products_is_zero(columns):
    x = draw(64 if IS_REAL else 4, columns)
    y = torch.ones_like(x)
    assert not operator("gap")(x, y).amin(-1).any()
    assert not operator("leg")(x, x.clone()).any()
    assert_close(operator("scaled")(x, y), (exact(x) * 1e12).softmax(-1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["centred", "rest", "normed"])
def test_a_centred_row_of_one_has_no_gradient(name, dtype):
    x = draw(16, 1, dtype=dtype, requires_grad=True)
    y, grad = (draw(16, 1, dtype=dtype, seed=seed) for seed in (1, 2))
    operator(name)(x, y).backward(grad)
    assert_equal(x.grad, torch.zeros(16, 1, dtype=dtype))
