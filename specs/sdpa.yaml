name: sdpa
summary: Scaled dot-product attention.
schema: aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor
recipe: reference
differences:
  - A kernel other than the delegate rounds differently.
  - Under is_causal the Triton kernel never reads tiles of keys that lie wholly in the future, so NaN there does not reach the result. Torch's own kernels differ on this among themselves.
  - The Triton kernel's backward reads the mask again, so changing the mask in place before then is an error.
dtypes: [float16, bfloat16, float32]
platforms:
  cpu: {kernel: delegate}
  cuda: {kernel: delegate}
  cambricon: {kernel: delegate}
  p800-kunlunxin: {kernel: delegate}
  ascend910b:
    kernel: custom
    notes: A Triton forward with an online softmax. Dropout, and heads wider than 256, go to the native kernel.
  ascend910_93:
    kernel: custom
    notes: The kernel of ascend910b.
  ascend950: {kernel: delegate}
cases:  # within what every vendor's kernel takes, so no row without keys and no scale below zero
  seeds: 5
  sizes: {batch: 1, heads: 2, key_heads: 2, queries: 17, keys: 17, width: [16, 40]}
  arguments:
    query: {shape: [batch, heads, queries, width], range: [-2, 2]}
    key: {shape: [batch, key_heads, keys, width], range: [-2, 2]}
    value: {shape: [batch, key_heads, keys, width]}
  groups:
    - name: lengths
      sizes: {heads: 1, key_heads: 1, queries: [1, 8, 65], keys: [1, 33, 70]}
      seeds: 3
      arguments: {is_causal: [false, true]}
    - {name: widths, sizes: {heads: 1, key_heads: 1, width: [1, 8, 64, 72, 96, 128]}, seeds: 3}
    - {name: tails, sizes: {queries: 65, keys: 65, width: 72}, dtypes: [float32]}
    - name: grouped
      sizes: {heads: 4, key_heads: [1, 2]}
      seeds: 3
      arguments: {enable_gqa: true, is_causal: [false, true]}
    - name: masks
      sizes: {batch: 2, heads: 1, key_heads: 1, keys: 70}
      seeds: 3
      arguments:
        attn_mask:
          - {shape: [queries, keys], dtype: bool}
          - {shape: [batch, 1, 1, keys], dtype: bool}
          - {shape: [batch, heads, queries, keys], dtype: bool, layout: transposed}
          - {shape: [batch, heads, queries, keys]}
          - {shape: [1, keys], layout: sliced}
    - {name: scales, seeds: 3, arguments: {scale: [0.05, 0.5, 1]}}
    - name: strided
      seeds: 3
      arguments:
        query: {layout: transposed}
        key: [{layout: sliced}, {layout: channels_last}]
        value: [{layout: sliced}, {shape: [batch, key_heads, keys, 24]}]
    - name: ranks
      seeds: 3
      arguments: {query: {shape: [heads, queries, width]}, key: {shape: [heads, keys, width]}, value: {shape: [heads, keys, width]}}
bench:
  sizes: {batch: 2, heads: 8, key_heads: 8, queries: 512, keys: 512, width: 64}
  dtypes: [float16]
  arguments: {is_causal: true}
