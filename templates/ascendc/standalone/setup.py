"""Builds the PyTorch binding. build.py runs it."""

from pathlib import Path

import torch
import torch_npu
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension
from torch_npu.utils.cpp_extension import NpuExtension

THIRD_PARTY = Path(torch_npu.__file__).parent / "include" / "third_party"
MAJOR, MINOR = torch.__version__.split(".")[:2]
OPTIONS = [f"-I{THIRD_PARTY / folder}" for folder in ("acl/inc", "op-plugin", "op-plugin/op_plugin/include")]
OPTIONS.append(f"-DCURRENT_VERSION=V{MAJOR}R{MINOR}")

setup(
    name="binding",
    packages=[],
    ext_modules=[NpuExtension("binding", ["binding.cpp"], extra_compile_args=OPTIONS)],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)
