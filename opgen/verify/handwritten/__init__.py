"""`verify --package`: a FlagOS-OP style package that has no spec.

`run` and `static` belong to the command. The other modules import torch, and run in a worker beside the package.
"""
