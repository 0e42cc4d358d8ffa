"""Settings of the interpreter and the allocator that suit a process of ours. A library must leave them alone."""

import ctypes
import gc
import platform
import sys
from contextlib import suppress

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
# The most that macOS allows.
_OPEN_FILES = 10_240


def tune_process() -> None:
    # Events are short-lived and have no cycles, so frequent collections would find nothing.
    gc.set_threshold(100_000, 20, 20)
    # Nor need they, or the last one at exit, look through what was imported.
    gc.freeze()
    if platform.libc_ver()[0] == "glibc":
        # By default it hands each batch's buffers back to the kernel, and the next batch faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 64 << 20)
        mallopt(_ARENA_MAX, 1)
    if sys.platform != "win32":
        import resource

        # The cache keeps its files open.
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            wanted = _OPEN_FILES if most == resource.RLIM_INFINITY else most
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, wanted), most))
