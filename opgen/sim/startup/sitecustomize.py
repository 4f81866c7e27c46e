"""Python imports this as it starts, so the stand-in is there for a script and for the processes that it spawns."""

import atexit
import gc
import json
import os
import traceback

try:
    # Importing torch makes many objects and no garbage, and each full collection would search them all again.
    gc.disable()
    from opgen.sim.device import install

    install(json.loads(os.environ["OPGEN_STAND_IN"]))
    gc.freeze()
    gc.enable()
    atexit.register(gc.unfreeze)  # or Triton's bindings report their objects as leaked
except Exception:
    # Python would print one line and go on without the device.
    traceback.print_exc()
    os._exit(1)
