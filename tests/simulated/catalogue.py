"""Every shipped override that can be registered."""

from contextlib import ExitStack, contextmanager
from importlib import import_module

from standin import PLATFORM

COPIES = ("clone", "contiguous", "copy_", "type_as")
OVERRIDES = (
    *COPIES,
    *("dropout", "embedding", "empty_like", "empty_strided", "detach", "item", "_local_scalar_dense"),
    *("sdpa", "sdpa_math"),
)


def direct(name):
    return getattr(import_module(f"ops.{name}"), name)


@contextmanager
def registered(*names):
    """Gives each operator's counter."""
    counters = {name: {} for name in names}
    with ExitStack() as stack:
        for name, counter in counters.items():
            stack.enter_context(import_module(f"ops.{name}").register_a1(counter=counter, platform=PLATFORM))
        yield counters
