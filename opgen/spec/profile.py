"""A platform profile: everything that opgen knows about one chip."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from opgen.errors import unknown
from opgen.naming import check_argument_name, check_platform_name
from opgen.spec.base import Model
from opgen.spec.values import Bytes, Count, Dtypes, KernelKind, choice
from opgen.translation import Phrase

GAPS = {
    "bfloat16_casts": Phrase("A Triton store that narrows to bfloat16 is wrong, so torch narrows a float32 result."),
    "byte_casts": Phrase(
        "A cast to 8 bits takes the memory of 32 rows, so a wide tile is one row, and is flattened for it."
    ),
    "channels_last": Phrase("The chip has no channels-last layout, so the native kernel answers a call for one."),
    "device_assert": Phrase("A kernel cannot raise an error, so the host checks indices, which waits for the device."),
    "float8_casts": Phrase("Triton refuses float8, so a formula that names it gets another kind of kernel."),
    "known_offsets": Phrase(
        "The compiler stops at a negative offset and at interleaved stores, so they add a 0 that it cannot see."
    ),
    "masked_sum": Phrase(
        "`tl.sum` over a masked load is wrong, so reductions load whole tiles, unmasked, and add up in two stages."
    ),
    "one_row_gathers": Phrase(
        "Triton cannot compile an indexed load of a single row, so a tile has two rows at least."
    ),
    "scale_grad_by_freq": Phrase(
        "The native embedding backward lacks this option, so the backend scales the gradient itself."
    ),
    "sparse_gradients": Phrase("`sparse=True` works forward and raises `NotImplementedError` backward."),
    "strided_widening": Phrase("A strided cast to a wider dtype faults in Triton, so the native kernel does it."),
}
DISPATCH_KEYS = ("CPU", "AutogradCPU", "CUDA", "AutogradCUDA", "PrivateUse1", "AutogradPrivateUse1")


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"`{text}` is no regular expression: {error}") from None
    return text


class Formats(Model):
    query: Annotated[str, AfterValidator(check_argument_name)] = Field(
        description="The module's function that gives the number of a tensor's format."
    )
    plain: tuple[int, ...] = Field(min_length=1, description="The formats whose memory is what the strides say.")


class VendorModule(Model):
    """Keys that a profile leaves out are as opgen's own profiles have them for the same module."""

    name: Annotated[str, AfterValidator(check_argument_name)] = Field(description="The module that adds the device.")
    source: str = Field(description="Where a user gets it, as a sentence.")
    queues_operators: bool = Field(
        False, description="Whether its operators wait in a queue on the host, which a Triton launch can overtake."
    )
    formats: Formats | None = Field(None, description="For a module that keeps tensors in private formats.")
    calls: tuple[str, ...] = Field(
        (), description="The aten operators that its own call. An override of one has no Triton kernel by default."
    )


class DeviceName(Model):
    pattern: Annotated[str, AfterValidator(_pattern)] = Field(
        "", description="A regular expression, searched for in `get_device_name()`."
    )
    example: str = Field("", description="A name that matches. The stand-in device reports it.")


class Memory(Model):
    name: Annotated[str, Field(pattern=r"^[\w /()-]+$")] = Field(
        description="What the vendor calls the on-chip memory that holds a tile."
    )
    size: Bytes = Field(description="For one core.")
    reserve: Bytes = Field(0, description="What tiles must leave free.")


class TilingDefaults(Model):
    block: Count = Field(description="Elements in a tile, unless memory allows only fewer.")
    buffers: Count = Field(description="Copies of each value that pipelining keeps.")
    programs: Count = Field(description="The most programs in one launch.")
    elements_per_warp: Count | None = Field(None, description="Sets `num_warps`. Leave it out for Triton's default.")
    resident_warps: Count | None = Field(
        None, description="Warps on each of the device's `multi_processor_count`, where programs sum over many rows."
    )
    prefetch: Bytes | None = Field(None, description="What a multiprocessor's looping programs load ahead.")
    stages: Count | None = Field(None, description="Of a loop that loads ahead. 3 if left out.")
    warp: Count | None = Field(None, description="The threads of a warp. 32 if left out.")
    thread_values: Count | None = Field(None, description="The values that a thread's registers hold. 288 if left out.")
    widest_load: Bytes | None = Field(None, description="What a thread loads at once. 16 if left out.")
    cache_line: Bytes | None = Field(None, description="128 if left out.")
    cached_row: Bytes | None = Field(
        None, description="The longest row that each multiprocessor finds in the cache again. 512KiB if left out."
    )
    alignment: Bytes | None = Field(None, description="What Triton pads each row of a tile to, if anything.")
    shared_memory: Bytes | None = Field(
        None, description="With warps, what a product's tiles may take. 48KiB if left out."
    )
    matrix_cores: Count | None = Field(None, description="The programs of a product that run at once. 32 if left out.")
    descriptors: bool = Field(False, description="Whether a copy engine fetches a long product's tiles, as on Hopper.")
    vendor_products: bool = Field(
        False, description="Whether `torch.bmm` takes the large products that nothing is fused with."
    )
    fast_launch: bool = Field(
        False, description="Call compiled kernels directly. It needs upstream Triton's internals."
    )


class AscendChip(Model):
    """What an Ascend C kernel needs to know, beside `memory` and `tiling`."""

    soc: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")] = Field(description="CANN's name for the compute unit.")
    short_name: Annotated[str, Field(pattern=r"^\w+$")] = Field(description="The platform's `Short_SoC_version`.")
    unit_test_soc: Annotated[str, Field(pattern=r"^\w+$")] = Field(description="The model that unit tests build for.")
    product: str = Field(description="Its row in a product support table.")
    regbase: bool = Field(False, description="Whether it takes the kernel in `arch35/`.")
    withheld: Bytes = Field(0, description="How much less than `memory.size` the platform reports.")
    memory_rate: int = Field(16, gt=0, description="Bytes of global memory that one vector core moves in a cycle.")


class Refusal(Model):
    """A native call that the chip rejects. The stand-in device rejects it too."""

    operator: str
    argument: str = Field(description="The call is refused when this argument is true.")


class Profile(Model):
    format: Annotated[int, Field(ge=1, le=1)] = 1
    name: Annotated[str, AfterValidator(check_platform_name)] = Field(description="The same as the file's name.")
    title: str = Field(description="The chip's name in documents.")
    vendor: str = Field(description="The vendor's name in FlagGems.")
    aliases: tuple[str, ...] = Field((), description="Other names for this platform.")
    family: str = Field("", description="A name that means this chip and the others that give it.")
    tag: Annotated[str, Field(pattern=r"^[a-z0-9_-]*$")] = Field("", description="In benchmark ids, if not the name.")
    device: Annotated[str, Field(pattern=r"^[a-z][a-z_]*$")] = Field(description="The type of a tensor's device.")
    dispatch_keys: tuple[Annotated[str, choice("dispatch key", DISPATCH_KEYS)], ...] = Field(
        min_length=1, description="The first is the default."
    )
    module: VendorModule | None = Field(None, description="The vendor's plug-in. Without it, the chip is absent.")
    device_name: DeviceName = Field(
        default_factory=DeviceName, description="Tells this chip from others with the same device and module."
    )
    synchronize: Annotated[str, choice("way to synchronise", ("none", "device", "read_back"))] = Field(
        "device", description="How to wait for the chip: `device`, `read_back` (also read one element) or `none`."
    )
    environment: dict[str, str] = Field({}, description="Variables to set before the vendor's module is imported.")
    kernels: tuple[KernelKind, ...] = Field(min_length=1, description="The kernel kinds that run here, best first.")
    dtypes: Dtypes = Field(description="The dtypes that the chip computes in.")
    memory: Memory | None = Field(None, description="The on-chip memory that tiles must fit in.")
    grid_limit: Count | None = Field(None, description="The most programs that the runtime accepts in one launch.")
    tiling: TilingDefaults | None = Field(None, description="What a spec's `tiling` defaults to.")
    ascendc: AscendChip | None = Field(None, description="For a chip that runs Ascend C.")
    missing: tuple[Annotated[str, choice("feature", tuple(GAPS))], ...] = Field(
        (), description=f"Features that kernels must work round, out of {', '.join(GAPS)}."
    )
    refuses: tuple[Refusal, ...] = Field((), description="Native calls that the chip and its stand-in reject.")
    sources: dict[str, str] = Field(
        {}, description="Where each figure comes from, by key. Ports list the keys that say `unverified`."
    )

    @property
    def has_warps(self) -> bool:
        """Whether a tile is spread over the registers of lanes, as on a GPU, instead of lying in one buffer."""
        return bool(self.tiling and self.tiling.elements_per_warp)

    @property
    def unverified(self) -> list[str]:
        return [key for key, source in self.sources.items() if "unverified" in source.lower()]

    def dispatch_key(self, text: str | None) -> str:
        """The key that `text` spells, or the default."""
        spellings = {key.lower(): key for key in self.dispatch_keys}
        if "AutogradPrivateUse1" in self.dispatch_keys:
            spellings["autograd"] = "AutogradPrivateUse1"
        if text and text.lower() not in spellings:
            raise ValueError(unknown(f"dispatch key for {self.name}:", text, self.dispatch_keys))
        return spellings[text.lower()] if text else self.dispatch_keys[0]


class Profiles(Mapping[str, Profile]):
    """The known platforms, by name. `named` also takes aliases, in any case."""

    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._profiles = {profile.name: profile for profile in profiles}
        aliases = {_spelling(alias): profile for profile in self.values() for alias in profile.aliases}
        self._spellings = aliases | {_spelling(name): profile for name, profile in self.items()}

    def __getitem__(self, name: str) -> Profile:
        return self._profiles[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._profiles)

    def __len__(self) -> int:
        return len(self._profiles)

    def clashes(self, names: Iterable[str]) -> list[str]:
        """Why a new platform cannot have `names`: each name must mean one chip."""
        taken = {name: self._spellings.get(_spelling(name)) for name in names}
        return [f"`{name}` already means {profile.name}" for name, profile in taken.items() if profile]

    def all_named(self, text: str) -> list[Profile]:
        """As the command line takes a name: a family is all its chips. In a spec, a name is one chip."""
        family = [item for item in self.values() if item.family and _spelling(item.family) == _spelling(text)]
        first = family[0] if family and _spelling(text) not in self._spellings else self.named(text)
        return [first, *(item for item in family if item is not first)]

    def named(self, text: str) -> Profile:
        if profile := self._spellings.get(_spelling(text)):
            return profile
        if len(family := [name for name, profile in self.items() if profile.vendor == _spelling(text)]) > 1:
            raise ValueError(f"`{text}` is the vendor of several platforms; choose from {', '.join(family)}")
        raise ValueError(unknown("platform", text, [*self, *(name for item in self.values() for name in item.aliases)]))


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")
