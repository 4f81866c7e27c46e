"""The `register_a1` contract."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import torch

from .dispatch import Counter
from .hits import Hits
from .profiles import Profile, known_profiles, present_profiles, require_present

if TYPE_CHECKING:
    from typing import Self

    from .operator import Operator

DEFAULT_KEY = "AutogradPrivateUse1"

# A Library that nobody holds is collected, and its kernels vanish with it. Every workspace's runtime in a process
# shares this table, because an override that is stacked on another breaks when that one is closed.
_OPEN: dict[tuple[str, str], "Registration"] = vars(torch.library).setdefault("_opgen_registrations", {})


class Registration(torch.library.Library):
    """A Library that stays registered until `close()`, or the end of its `with` block."""

    def __init__(self, operator: "Operator", profile: Profile, hits: Hits) -> None:
        self.fallbacks = hits.fallbacks  # how many calls the kernel has passed on, for each reason
        self._parts = operator, profile, hits
        self._places = places_of(operator, profile)
        self.open()

    def open(self) -> None:
        """In place of any other registration of the operator for this backend."""
        operator, profile, hits = self._parts
        for earlier in open_at(self._places):
            earlier.close()
        super().__init__(operator.overload.namespace, "IMPL")
        self.on_close: Callable[[], None] | None = None
        _OPEN.update(dict.fromkeys(self._places, self))
        try:
            operator.attach(self, profile, hits)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if _OPEN.get(self._places[0]) is self:
            for place in self._places:
                del _OPEN[place]
            if self.on_close:
                self.on_close()
            super()._destroy()

    _destroy = close

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def register(operator: "Operator", dispatch_key: str, counter: Counter | None, platform: object) -> Registration:
    profile = choose_profile(operator, dispatch_key, platform)
    operator.backends.load(profile)  # so that a kernel that cannot load leaves an earlier registration as it is
    return Registration(operator, profile, Hits(operator.name, counter, operator.backends.hit_file_variable))


def places_of(operator: "Operator", profile: Profile) -> list[tuple[str, str]]:
    return [(name, profile.backend_key) for name in operator.names]


def open_at(places: Iterable[tuple[str, str]]) -> list[Registration]:
    return list(dict.fromkeys(_OPEN[place] for place in places if place in _OPEN))


def latest_registration(operator: "Operator") -> Registration | None:
    own = [registration for (name, _), registration in _OPEN.items() if name == operator.overload.name()]
    return own[-1] if own else None


def choose_profile(operator: "Operator", dispatch_key: str, platform: object) -> Profile:
    """The platform that a call of `register_a1` means. Raises RuntimeError unless it is listed and present."""
    backends = operator.backends
    key = DEFAULT_KEY if dispatch_key == "Autograd" else dispatch_key
    known = sorted({name for profile in known_profiles().values() for name in _keys(profile)})
    if key not in known:
        raise RuntimeError(f"unknown dispatch key {dispatch_key!r}; choose from {', '.join(known)}")
    profile = backends.named(platform)
    if profile is None:
        chips = present_profiles()
        # The default key is also what a call with no arguments gives, on whatever accelerator there is.
        others = [item for item in chips if key == DEFAULT_KEY and item.device != "cpu"]
        profile = next(iter([item for item in chips if key in _keys(item)] or others), None)
    elif key != DEFAULT_KEY and key not in _keys(profile):
        raise RuntimeError(f"{profile.name} has no dispatch key {key!r}; its keys are {', '.join(_keys(profile))}")
    if profile is None:
        present = backends.choose()
        call = f'register_a1("{present.dispatch_key}", platform="{present.name}")'
        raise RuntimeError(f"no chip with the dispatch key {key!r} is present; for {present.name}, call {call}")
    backends.require_listed(profile)
    return require_present(profile)


def _keys(profile: Profile) -> list[str]:
    """A key names a backend, so either one of a pair stands for both."""
    backends = dict.fromkeys(key.removeprefix("Autograd") for key in profile.dispatch_keys)
    return [prefix + backend for backend in backends for prefix in ("", "Autograd")]
