"""What a new operator and an override of an aten operator have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .backends import Backend, Backends
from .dispatch import HOST, Arguments, needs_gradient, run_inside
from .gradients import Backward, apply_to_plain, as_tuple, generated_backward
from .hits import Hits
from .overloads import find_overload, tensor_positions, written_positions
from .profiles import Profile
from .recipes.base import Recipe
from .registration import Registration

_TENSOR_LISTS = ("List[Tensor]", "List[Optional[Tensor]]")


class Operator(ABC):
    """Inside the runtime, `arguments` holds every argument of the schema by position, with defaults filled in."""

    unregistrable = ""  # why `register_a1` refuses it, if it does

    def __init__(
        self,
        schema: str,
        *,
        bind: Callable[..., Arguments],
        reference: Callable[..., Any],
        recipe: Recipe,
        backends: Backends,
        no_gradient: Collection[str] = (),
    ) -> None:
        self.schema = torch._C.parse_schema(schema)
        self.bind = bind
        self.recipe = recipe
        self.backends = backends
        self._reference = reference
        arguments = self.schema.arguments
        self.tensor_positions = tensor_positions(self.schema)
        self.list_positions = [index for index, item in enumerate(arguments) if str(item.type) in _TENSOR_LISTS]
        self.written = written_positions(self.schema)
        self.keywords = [item.name for item in arguments if item.kwarg_only]
        self.constants = [index for index, item in enumerate(arguments) if item.name in no_gradient]
        self._backends: dict[torch.device, Backend] = {}
        self._with_autograd: dict[Backend, Callable[..., Any]] = {}

    @property
    def folder(self) -> Path:
        return self.backends.folder

    @property
    def name(self) -> str:
        return self.folder.name

    @cached_property
    def overload(self) -> Any:
        if (overload := find_overload(f"{self.schema.name}.{self.schema.overload_name}")) is None:
            raise RuntimeError(f"torch {torch.__version__} has no operator {self.schema}")
        return overload

    @property
    def names(self) -> Sequence[str]:
        """The qualified name of each overload that a registration takes over."""
        return [self.overload.name()]

    def split(self, arguments: Arguments) -> tuple[Arguments, Mapping[str, Any]]:
        """The arguments as the schema takes them: by position, and those after its `*` by keyword."""
        cut = len(arguments) - len(self.keywords)
        return arguments[:cut], dict(zip(self.keywords, arguments[cut:], strict=True))

    def dispatch(self, *arguments: Any) -> Any:
        """Call the operator as a model does, through the dispatcher."""
        positional, named = self.split(arguments)
        return self.overload(*positional, **named)

    def reference(self, *arguments: Any) -> Any:
        positional, named = self.split(arguments)
        if self.constants:
            positional, named = self.split(self.bind(*positional, **named))  # which detaches them
        return self._reference(*positional, **named)

    def device_of(self, arguments: Arguments) -> torch.device:
        """A tensor on the host may be a scalar beside tensors on a device."""
        for position in self.tensor_positions:
            tensor = arguments[position]
            if isinstance(tensor, torch.Tensor) and not tensor.is_cpu:
                return tensor.device
        for tensor in self.listed(arguments) if self.list_positions else ():
            if not tensor.is_cpu:
                return tensor.device
        return HOST

    def listed(self, arguments: Arguments) -> list[torch.Tensor]:
        """The tensors in lists."""
        return [item for position in self.list_positions for item in arguments[position] if item is not None]

    def backend_for(self, device: torch.device) -> Backend:
        if (backend := self._backends.get(device)) is None:
            backend = self._backends[device] = self.backends.get_backend(device)
        return backend

    def serve(self, backend: Backend, arguments: Arguments) -> Any:
        """Run one platform's kernel, with autograd. Raises Unsupported."""
        if needs_gradient(arguments):
            return self.with_autograd(backend)(*arguments)
        return run_inside(backend.forward, arguments)

    def with_autograd(self, backend: Backend) -> Callable[..., Any]:
        """The kernel as an autograd function, for plain tensors."""
        if (function := self._with_autograd.get(backend)) is None:
            target, parts = backend.TARGET, (backend.backward, generated_backward(backend), self.recipe.unread)
            # A replay goes straight to the plan, and so would pass precautions by.
            is_planned = target.kernel == "triton" and self.recipe.is_only_planned and not target.has_precautions
            # Ascend C's best binaries want dense tensors.
            spares = generated_backward(backend) and target.kernel != "ascendc"
            backward = Backward(self, *parts, is_bare=True, saves=target.saves, is_planned=is_planned, spares=spares)
            function = self._with_autograd[backend] = partial(apply_to_plain, backend.forward, backward)
        return function

    def outputs(self, *arguments: Any) -> Arguments:
        """All that a backward has incoming gradients for, composed. The arguments stay as they are."""
        return as_tuple(self.composed(*arguments))

    def with_copies(self, arguments: Arguments, unless: Collection[int] = ()) -> Arguments:
        """The arguments, with copies of those that the operator writes."""
        return tuple(
            tree_map_only(torch.Tensor, self._copy, item) if at in self.written and at not in unless else item
            for at, item in enumerate(arguments)
        )

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    def on_copies(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call it with copies of what the operator writes, in a way that autograd can always follow."""
        if not self.written:
            return function(*arguments)
        copies = self.with_copies(arguments)
        # Torch could not differentiate `x.copy_(silu(x))`, which changes what `silu` has saved.
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            return function(*copies)

    @abstractmethod
    def composed(self, *arguments: Any) -> Any:
        """The operator without our kernel, in a form that torch can differentiate in every mode and to any order."""

    @abstractmethod
    def attach(self, registration: Registration, profile: Profile, counter: Hits) -> None:
        """Send the dispatcher's calls on the profile's device to its kernel, until the registration is closed."""
