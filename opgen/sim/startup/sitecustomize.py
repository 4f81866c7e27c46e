"""Python imports this as it starts, so the stand-in is there for a script and for the processes that it spawns."""

import json
import os
import traceback

try:
    from opgen.sim.device import install

    install(json.loads(os.environ["OPGEN_STAND_IN"]))
except Exception:
    # Python would print one line and go on without the device.
    traceback.print_exc()
    os._exit(1)
