"""Which operators may stand in for which layers. A claim only earns a trial, so one that is too wide does no harm."""

import json
from collections.abc import Mapping, Sequence

from .packages import Packages

Claims = Mapping[str, Sequence[str]]

# Each operator of the catalogue, and what it replaces: a place from `places.py`, the name that transformers marks a
# layer with, or a pattern for the name of a class.
CATALOGUE: Claims = {
    "rms_norm": ["RMSNorm", "*RMSNorm"],
    "gemma_rms_norm": ["RMSNormZeroCentered", "*RMSNorm"],
    "gated_rms_norm": ["RMSNormGated"],
    "silu_mul": ["gated_mlp"],
    "gelu_mul": ["gated_mlp"],
    "swiglu": ["gate_up"],
    "geglu": ["gate_up"],
    "qk_norm_rotary": ["norm_and_rotary"],
    "gemma_qk_norm_rotary": ["norm_and_rotary"],
    "rotary": ["rotary"],
    "rotary_interleaved": ["rotary"],
    "cross_entropy": ["causal_loss"],
}

# Other names that a layer may have for an operator's argument.
ATTRIBUTES = {"eps": ("eps", "variance_epsilon", "epsilon")}


def claims_of(packages: Packages) -> Claims:
    """In the order of their trials: those that the workspace's specs make with `replaces` come first."""
    paths = sorted(packages.folder.glob("*/replaces.json"))
    own = {path.parent.name: json.loads(path.read_bytes()) for path in paths}
    return own | {name: layers for name, layers in CATALOGUE.items() if name not in own}
