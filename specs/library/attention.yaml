name: attention
summary: Attention with grouped heads. Under `causal` the last query sees the last key, as in decoding.
schema: attention(Tensor query, Tensor key, Tensor value, bool causal=True) -> Tensor
tensors:
  query: float[batch, heads, queries, width]
  key: float[batch, key_heads, keys, width]
  value: float[batch, key_heads, keys, value_width]
formula: |
  seen = arange(keys) <= arange(queries)[:, None] + keys - queries
  F.scaled_dot_product_attention(query, key, value, seen if causal else None, enable_gqa=True)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
