"""The `compile` check: a platform's kernels through a real compiler, with no device.

recording ──launches──> check ──> compilers ──> driver
in a worker, with torch           cached        in the compiler's own Python, without torch
"""
