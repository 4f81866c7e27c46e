name: cpu
title: CPU
vendor: cpu
device: cpu
dispatch_keys: [CPU, AutogradCPU]
synchronize: none
kernels: [torch, delegate]
dtypes: [float16, bfloat16, float32, float64, float8_e4m3fn, float8_e5m2, int8, uint8, int16, int32, int64, bool]
