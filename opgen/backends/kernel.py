"""What a lowering is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from opgen.errors import SpecError
from opgen.ir.node import Labels
from opgen.ir.program import Product
from opgen.recipes.operator import Operator
from opgen.schedule.loops import Tiled
from opgen.spec.model import PlatformEntry
from opgen.spec.profile import Profile, TilingDefaults
from opgen.translation import Phrase


@dataclass(frozen=True)
class Platform:
    """A spec's entry for a platform, beside the profile that it defaults from."""

    profile: Profile
    entry: PlatformEntry
    dtypes: tuple[str, ...]
    previous_kernel: str = ""  # what the output folder has now; a new `custom` file starts from it

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def tiling_defaults(self) -> TilingDefaults:
        if self.profile.tiling is None:
            raise self.error(f"the profile of `{self.name}` gives no `tiling`, which a tiled kernel needs")
        return self.profile.tiling

    def error(self, message: str, *path: str) -> SpecError:
        return SpecError(message, "platforms", self.name, *path)


@dataclass(frozen=True)
class Source:
    """A file of the operator's package: a template with its context, or a copy of the user's `text`."""

    path: str
    template: str = ""
    context: Mapping[str, object] = field(default_factory=dict)
    text: str = ""
    is_body: bool = False  # of a compiled kernel: the part that `kernel: custom` hands to the user
    starts: str = ""  # the user's file in `specs/<op>/` that does not exist yet, and begins as this text
    copied_from: str = ""  # the user's file in `specs/<op>/` that `text` comes from


@dataclass(frozen=True)
class Kernel:
    """The module `kernel/<module>.py` has `forward(target, *arguments)`.

    If it has a backward, that is `backward(target, needs, *incoming_gradients, *arguments)`, with one flag in `needs`
    and one item in its result for each tensor argument.
    """

    module: str
    sources: tuple[Source, ...]
    has_backward: bool
    rounds_once: bool  # whether tests may demand the correctly rounded result
    bindings: Mapping[str, str]  # for PLATFORM.md and `opgen explain`: what the kernel is on this platform
    features: tuple[str, ...] = ()  # what it works round, where a profile lists it as missing
    has_history: bool = False  # whether autograd can follow the torch operators that an override's forward calls
    saves: bool = False  # whether both functions also take a dict, which the forward fills for the backward
    tilings: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # the `Target`'s tilings, by keyword
    # What each kernel is printed from.
    tiled: Mapping[str, tuple[Tiled | Product, Labels]] = field(default_factory=dict)
    # The files that describe all the platforms with this function, such as a list of SoCs. `sources` never does.
    shared: Callable[[Operator, Sequence[Platform]], Sequence[Source]] | None = None


Lowering = Callable[[Operator, Platform], Kernel]


def borrowed_backward(operator: Operator) -> Phrase:
    """What differentiates a kernel that has no backward of its own."""
    return Phrase("the native gradient") if operator.schema.is_override else Phrase("autograd through the reference")
