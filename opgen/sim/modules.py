"""The Python modules that a vendor's torch brings, such as `torch.npu` and `torch_npu`, for the stand-in."""

from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

import torch


def device_module(device: str, name: str, dtypes: Collection[str]) -> ModuleType:
    stream_type = type("Stream", (torch.Stream,), {f"{device}_stream": 0})  # the raw handle, as in `cuda_stream`

    def current_stream(device: object = None) -> object:
        stream = torch.accelerator.current_stream()
        return stream_type(stream.stream_id, stream.device_index, stream.device_type)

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
        current_stream=current_stream,
        default_stream=current_stream,
        set_stream=torch.accelerator.set_stream,
        stream=lambda stream: stream or nullcontext(),
        # Random operators fall back to the CPU, so its generator is the device's.
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=torch.default_generator.manual_seed,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )


def vendor_module(name: str, device: str, formats: Mapping[str, Any] | None) -> ModuleType:
    """Libraries import the vendor's own operators, such as `npu_fusion_attention`, even where they never call them."""

    def find(attribute: str) -> Callable[..., NoReturn]:
        if not attribute.startswith(f"{device}_"):
            raise AttributeError(f"the stand-in for {name} has no attribute {attribute!r}")

        def refuse(*positional: object, **named: object) -> NoReturn:
            raise NotImplementedError(f"{name}.{attribute} needs the chip: the stand-in has only torch's operators")

        return refuse

    query = {formats["query"]: lambda tensor: formats["plain"][0]} if formats else {}
    return _module(name, __getattr__=find, **query)


def _module(name: str, **members: object) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None))
    vars(module).update(members)
    return module
