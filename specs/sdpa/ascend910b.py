"""The attention forward in Triton, with an online softmax. The gradients are the native operator's."""

import torch
import triton
import triton.language as tl

from opgen_runtime import Unsupported
from opgen_runtime.launch.launcher import Launch, index_type, power_of_two, tiles
from opgen_runtime.recipes.strides import reach

from ..reference import supports

SMALLEST_SIDE = 16  # of a `tl.dot`
LARGEST_SIDE = 64
WIDEST_HEAD = 256


@triton.jit
def attention_forward(
    query_pointer, key_pointer, value_pointer, mask_pointer, out_pointer, scale,
    query_batch_stride, query_head_stride, query_row_stride, query_column_stride,
    key_batch_stride, key_head_stride, key_row_stride, key_column_stride,
    value_batch_stride, value_head_stride, value_row_stride, value_column_stride,
    mask_batch_stride, mask_head_stride, mask_row_stride, mask_column_stride,
    heads, key_group, value_group, queries, keys, width, value_width, row_tiles, tile_count,
    MASK: tl.constexpr, WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    feature = tl.arange(0, WIDTH).to(INDEX)
    value_feature = tl.arange(0, VALUE_WIDTH).to(INDEX)[None, :]
    for tile in range(tl.program_id(0), tile_count, tl.num_programs(0)):
        matrix = tl.full([], tile // row_tiles, INDEX)
        batch, head = matrix // heads, matrix % heads
        first_row = tile % row_tiles * ROWS
        row = tl.arange(0, ROWS).to(INDEX)[:, None] + first_row
        query_at = query_pointer + batch * query_batch_stride + head * query_head_stride + row * query_row_stride
        key_at = key_pointer + batch * key_batch_stride + head // key_group * key_head_stride
        value_at = value_pointer + batch * value_batch_stride + head // value_group * value_head_stride
        mask_at = mask_pointer + batch * mask_batch_stride + head * mask_head_stride + row * mask_row_stride
        in_query = (row < queries) & (feature[None, :] < width)
        query = tl.load(query_at + feature[None, :] * query_column_stride, mask=in_query, other=0.0)

        largest = tl.full([ROWS], -float("inf"), tl.float32)
        total = tl.zeros([ROWS], tl.float32)
        out = tl.zeros([ROWS, VALUE_WIDTH], tl.float32)
        visible = keys
        if MASK == "causal":
            visible = tl.minimum(keys, first_row + ROWS)
        for start in range(0, visible, COLUMNS):
            position = tl.arange(0, COLUMNS).to(INDEX) + start
            column = position[None, :]
            key_offset = column * key_row_stride + feature[:, None] * key_column_stride
            key = tl.load(key_at + key_offset, mask=(column < keys) & (feature[:, None] < width), other=0.0)
            scores = tl.dot(query, key, input_precision="ieee") * scale
            if MASK == "causal":
                scores += tl.where(column <= row, 0.0, -float("inf"))
            elif MASK != "none":
                mask = tl.load(mask_at + column * mask_column_stride, mask=(row < queries) & (column < keys), other=0)
                if MASK == "boolean":
                    scores += tl.where(mask != 0, 0.0, -float("inf"))
                else:
                    scores += mask.to(tl.float32)
            scores = tl.where(column < keys, scores, -float("inf"))

            # Until a row has met a key that it may attend to, there is nothing to subtract.
            raised = tl.maximum(largest, tl.max(scores, 1))
            shift = tl.where(raised == -float("inf"), 0.0, raised)
            weights = tl.exp(scores - shift[:, None])
            decay = tl.exp(largest - shift)
            value_offset = position[:, None] * value_row_stride + value_feature * value_column_stride
            in_value = (position[:, None] < keys) & (value_feature < value_width)
            value = tl.load(value_at + value_offset, mask=in_value, other=0.0)
            out = out * decay[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
            total = total * decay + tl.sum(weights, 1)
            largest = raised

        out = out / tl.where(total == 0, 1.0, total)[:, None]
        in_out = (row < queries) & (value_feature < value_width)
        tl.store(out_pointer + (matrix * queries + row) * value_width + value_feature, out, mask=in_out)


def forward(target, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa):
    target.require(query, key, value, attn_mask)
    if not supports(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa=enable_gqa):
        raise Unsupported("the kernel serves valid calls without dropout")
    if query.dim() > 4 or max(query.shape[-1], value.shape[-1]) > WIDEST_HEAD:
        raise Unsupported(f"the kernel takes four dimensions at most, and heads up to {WIDEST_HEAD} wide")
    out = query.new_empty((*query.shape[:-1], value.shape[-1]))
    query, key, value = (tensor[(None,) * (4 - tensor.dim())] for tensor in (query, key, value))
    if attn_mask is None:
        mask, kind = query, "causal" if is_causal else "none"  # never read
    else:
        mask = attn_mask.expand(*query.shape[:-1], key.shape[-2])
        kind = "boolean" if mask.dtype == torch.bool else "additive"
    scale = query.shape[-1] ** -0.5 if scale is None else float(scale)
    plan(target, query, key, value, mask, kind, out.numel())(query, key, value, mask, out, scale)
    return out


def plan(target, query, key, value, mask, kind, out_elements):
    batches, heads, queries, width = query.shape
    keys, value_width = value.shape[2:]
    padded_width, padded_value_width = (max(power_of_two(size), SMALLEST_SIDE) for size in (width, value_width))
    # Each of the kernel's tiles holds at most a block, so wider heads get fewer rows.
    side = min(max(target.tiling.block // max(padded_width, padded_value_width), SMALLEST_SIDE), LARGEST_SIDE)
    row_tiles = tiles(queries, side)
    tile_count = batches * heads * row_tiles
    tensors = (query, key, value, mask)
    farthest = max(out_elements, *(reach(tensor.shape, tensor.stride()) for tensor in tensors))
    strides = [stride for tensor in tensors for stride in tensor.stride()]
    groups = (heads // key.shape[1], heads // value.shape[1])
    sizes = (*strides, heads, *groups, queries, keys, width, value_width, row_tiles, tile_count)
    constants = {"MASK": kind, "WIDTH": padded_width, "VALUE_WIDTH": padded_value_width, "ROWS": side, "COLUMNS": side}
    constants["INDEX"] = index_type(farthest, side * WIDEST_HEAD)
    grid = (min(tile_count, target.tiling.programs),)
    return Launch(attention_forward, target.tiling, query.device, grid, sizes, constants)
