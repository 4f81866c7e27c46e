"""`opgen simulate PLATFORM -m opgen.sim.ascend FOLDER...` runs the unit tests of operator folders on the model."""

import os
import sys
from pathlib import Path

import torch

from opgen.errors import BlockedError


def main(folders: list[str]) -> int:
    model = getattr(getattr(torch, os.environ.get("OPGEN_DEVICE", ""), None), "ascendc_model", None)
    if model is None or not folders or not all(Path(folder, "tests", "ut").is_dir() for folder in folders):
        print("usage: opgen simulate ASCEND_PLATFORM -m opgen.sim.ascend OPERATOR_FOLDER...", file=sys.stderr)
        return 2
    try:
        outcomes = [outcome for folder in folders for outcome in model.unit_tests(Path(folder).resolve())]
    except BlockedError as error:
        print(error, file=sys.stderr)
        return 1
    for name, failure in outcomes:
        print(f"FAILED {name}: {failure}" if failure else f"passed {name} (simulated)")
    return int(any(failure for _, failure in outcomes))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
