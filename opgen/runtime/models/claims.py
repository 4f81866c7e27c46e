"""Which operators may stand in for which layers. A claim only earns a trial, so one that is too wide does no harm.

It is the name of a place, the name that transformers marks a layer with, or a pattern for the name of a class.
`claims.json` has those of the catalogue's operators.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from .packages import Packages

Claims = Mapping[str, Sequence[str]]


def claims_of(packages: Packages) -> Claims:
    """In the order of their trials: those that the workspace's specs make with `replaces` come first."""
    own = {path.parent.name: json.loads(path.read_bytes()) for path in sorted(packages.folder.glob("*/replaces.json"))}
    catalogue = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return own | {name: layers for name, layers in catalogue.items() if name not in own}
