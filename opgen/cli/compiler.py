"""`install-compiler`."""

from opgen.cli.common import PlatformArgument, current_workspace
from opgen.errors import InputError


def install_compiler(platform: PlatformArgument) -> None:
    """Download the vendor's Triton compiler into opgen's cache, so that `verify` can compile for a chip without it."""
    from opgen.verify.compiling.compilers import Compiler

    workspace = current_workspace()
    profile, profiles = workspace.profile(platform), workspace.profiles
    if (compiler := Compiler.of(profile)) is None:
        others = ", ".join(name for name in profiles if Compiler.of(profiles[name]))
        raise InputError(f"{profile.name} has no compiler that runs without the chip; {others} have one")
    if not compiler.requirements:
        print(f"{profile.name} needs only Triton itself, which comes with opgen's `sim` extra.")
        return
    compiler.install()
    print(f"{compiler.title} is in {compiler.home}; `opgen verify --platform {profile.name}` now uses it.")
