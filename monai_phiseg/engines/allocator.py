"""The C library's allocator during training on the CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of glibc's mallopt


def keep_freed_memory(keep: bool) -> None:
    """glibc hands large freed blocks back to the kernel. Each step would then map its activations anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**30 if keep else 2**25)  # the lower values are those that glibc drifts to
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1 if keep else 2**26)
        if not keep:
            libc.malloc_trim(0)
