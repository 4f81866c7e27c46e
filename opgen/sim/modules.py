"""The Python modules that a vendor's torch brings, such as `torch.npu` and `torch_npu`, for the stand-in."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import NoReturn

import torch


def device_module(device: str, name: str, dtypes: Collection[str]) -> ModuleType:
    return _module(
        f"torch.{device}",
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        device=lambda device: nullcontext(),
        get_device_name=lambda device=None: name,
        synchronize=lambda device=None: None,
        empty_cache=lambda: None,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        is_bf16_supported=lambda: "bfloat16" in dtypes,
        Stream=torch.Stream,
        Event=torch.Event,
        current_stream=torch.accelerator.current_stream,
        default_stream=torch.accelerator.current_stream,
        set_stream=torch.accelerator.set_stream,
        stream=lambda stream: stream or nullcontext(),
        # Random operators fall back to the CPU, so its generator is the device's.
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=torch.default_generator.manual_seed,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )


def vendor_module(name: str, device: str) -> ModuleType:
    """Libraries import the vendor's own operators, such as `npu_fusion_attention`, even where they never call them."""

    def find(attribute: str) -> Callable[..., NoReturn]:
        if not attribute.startswith(f"{device}_"):
            raise AttributeError(f"the stand-in for {name} has no attribute {attribute!r}")

        def refuse(*positional: object, **named: object) -> NoReturn:
            raise NotImplementedError(f"{name}.{attribute} needs the chip: the stand-in has only torch's operators")

        return refuse

    return _module(name, __getattr__=find)


def _module(name: str, **members: object) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None))
    vars(module).update(members)
    return module
