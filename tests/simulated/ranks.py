"""Several ranks of a distributed program, each a fork of this process."""

import os
import tempfile
from datetime import timedelta

import torch


def on_ranks(count, function):
    """Call `function(rank)` in each rank of a gloo group. A failure in any is raised here.

    Autograd refuses to run in the fork of a process in which it has run, so such tests come first in their file.
    """

    def run(rank, folder):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        place = {"rank": rank, "world_size": count, "timeout": timedelta(seconds=120)}
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", **place)
        function(rank)
        torch.distributed.barrier()

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (folder,), count, start_method="fork")
