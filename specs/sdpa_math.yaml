name: sdpa_math
summary: Attention from plain operators, which also gives its weights.
schema: aten::_scaled_dot_product_attention_math(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, Tensor? dropout_mask=None, *, float? scale=None, bool enable_gqa=False) -> (Tensor, Tensor)
recipe: reference
differences:
  - It does not print the native warning that dropout_mask is meant for tests.
dtypes: [float16, bfloat16, float32]
platforms:
  cpu:
  cuda:
  cambricon:
  p800-kunlunxin:
  ascend910b:
  ascend910_93:
  ascend950:
cases:
  sizes: {batch: 1, heads: 2, key_heads: 2, queries: 17, keys: 17, width: [16, 40]}
  arguments:
    query: {shape: [batch, heads, queries, width], range: [-2, 2]}
    key: {shape: [batch, key_heads, keys, width], range: [-2, 2]}
    value: {shape: [batch, key_heads, keys, width]}
  groups:
    - {name: lengths, sizes: {queries: [1, 33], keys: [1, 40]}, seeds: 3, arguments: {is_causal: [false, true]}}
    - {name: grouped, sizes: {heads: 4, key_heads: [1, 2]}, seeds: 3, arguments: {enable_gqa: true}}
    - name: masks
      sizes: {batch: 2}
      seeds: 3
      arguments:
        attn_mask:
          - {shape: [queries, keys]}
          - {shape: [batch, 1, 1, keys]}
          - {shape: [queries, keys], dtype: bool}  # added as ones and zeros, unlike in sdpa
    - name: dropout
      seeds: 3
      arguments: {dropout_p: [0.1, 0.5], dropout_mask: {shape: [batch, heads, queries, keys], dtype: bool}}
    - {name: scales, seeds: 3, arguments: {scale: [0, 0.5, -0.25]}}
    - {name: strided, seeds: 3, arguments: {query: {layout: transposed}, key: {layout: sliced}, value: {layout: padded}}}
bench:
  sizes: {batch: 2, heads: 8, key_heads: 8, queries: 512, keys: 512, width: 64}
  dtypes: [float16]
  arguments: {is_causal: true}
