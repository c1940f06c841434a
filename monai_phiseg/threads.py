"""Spreading NumPy and SciPy work, which uses one core, over the cores that torch may use."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

MOST = 8  # each thread may hold a few copies of a scan's mask
VOXELS_AT_ONCE = 1 << 20  # with fewer in a call, threads spend their time waiting for the interpreter


def in_threads[Result](function: Callable[..., Result], *iterables: Iterable) -> list[Result]:
    """`map`, in order."""
    with ThreadPoolExecutor(min(MOST, torch.get_num_threads())) as pool:
        return list(pool.map(function, *iterables))


def in_batches[Result](function: Callable[..., Result], *stacks: np.ndarray) -> list[Result]:
    """`in_threads` over like parts of [N, ...] arrays, each of many small masks or of one large one."""
    step = max(1, VOXELS_AT_ONCE // stacks[0][0].size)
    return in_threads(function, *(np.split(stack, range(step, len(stack), step)) for stack in stacks))
