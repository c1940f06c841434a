"""The C library's allocator while a network works on the CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of glibc's mallopt


def keep_freed_memory(keep: bool) -> None:
    """glibc hands large freed blocks back to the kernel. Each step or window would then map its activations anew.

    Without `keep`, up to 64 MB still stay: the most that glibc itself drifts to, and enough for small images.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**30 if keep else 2**25)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1 if keep else 2**26)
        if not keep:
            libc.malloc_trim(0)


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    keep_freed_memory(True)
    try:
        yield
    finally:
        keep_freed_memory(False)
