"""Python imports this as it starts, so a script is traced together with the processes that it spawns."""

import os
import runpy
import traceback
from importlib.util import find_spec

try:
    if find_spec("opgen"):  # the script may start the Python of another environment
        if "OPGEN_STAND_IN" in os.environ:
            runpy.run_module("opgen.sim.startup.sitecustomize")
        from opgen.tracing.recording import start

        start(os.environ["OPGEN_TRACE"])
except Exception:
    # Python would print one line and go on untraced.
    traceback.print_exc()
    os._exit(1)
