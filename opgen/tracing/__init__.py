"""`opgen trace`. The script's processes only note their calls; another process then asks the kernels about each."""
