name: sdpa
summary: Scaled dot-product attention.
schema: aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor
tensors:
  query: float[..., heads, queries, width]
  key: float[..., key_heads, keys, width]
  value: float[..., key_heads, keys, value_width]
formula: |
  is_future_hidden = attn_mask is None and is_causal
  F.scaled_dot_product_attention(query, key, value, attn_mask, 0.0, is_future_hidden, scale=scale, enable_gqa=True)
when: {enable_gqa: any}  # what torch takes without it is a group for each head, or one group of all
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
  ascend910b: {kernel: triton}
  ascend910_93: {kernel: triton}
  ascend950: {kernel: delegate}
cases:  # within what every vendor's kernel takes, so no scale below zero
  shapes: [[1, 2, 17, 16], [2, 1, 65, 72], [2, 17, 40]]
  arguments: {enable_gqa: true}
  groups:
    - {name: ungrouped, shapes: [[1, 2, 17, 16], [2, 17, 40]], sizes: {key_heads: [1, 2]}, arguments: {enable_gqa: false}}
    - {name: causal, shapes: [[1, 1, 1, 16], [1, 1, 65, 16]], sizes: {keys: [1, 33, 70]}, arguments: {attn_mask: None, is_causal: true}}
    - name: widths
      shapes: [[1, 2, 17, 8], [1, 2, 17, 64], [1, 2, 17, 96], [1, 2, 17, 128]]
      sizes: {key_heads: [1, 2]}
      seeds: 3
    - {name: scales, shapes: [1, 2, 17, 16], sizes: {key_heads: [1, 2]}, seeds: 3, arguments: {scale: [0.05, 0.5, 1]}}
    - name: grouped
      shapes: [[1, 4, 17, 16], [2, 6, 33, 24]]
      sizes: {keys: [17, 70], key_heads: [1, 2], value_width: 24}
      arguments: {attn_mask: None, is_causal: [false, true]}
    - name: masks
      shapes: [[2, 1, 17, 16], [2, 4, 17, 16]]
      sizes: {keys: 70}
      arguments:
        attn_mask:
          - {shape: [17, keys], dtype: bool}
          - {shape: [2, 1, 1, keys], dtype: bool}
          - {shape: [2, 1, 17, keys], dtype: bool, layout: transposed}
          - {shape: [1, keys], layout: sliced}
bench:
  shapes: [2, 8, 512, 64]
  sizes: {key_heads: 8, keys: 512, value_width: 64}
  dtypes: [float16]
  arguments: {attn_mask: None, is_causal: true, scale: None, enable_gqa: false}
