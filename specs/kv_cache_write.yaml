name: kv_cache_write
summary: Writes each token's key and value into its slot of the caches. A negative slot is padding.
schema: kv_cache_write(Tensor key, Tensor value, Tensor(a!) keys, Tensor(b!) values, Tensor slots) -> ()
tensors:
  key: float[tokens, heads, width]
  value: float[tokens, heads, width]
  keys: float[capacity, heads, width]
  values: float[capacity, heads, width]
  slots: int[tokens]
formula: |
  used = slots >= 0
  keys[slots[used]] = key[used]
  values[slots[used]] = value[used]
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  sizes: {tokens: [8, 4096], heads: 8, width: 128, capacity: 8192}
