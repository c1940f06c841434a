"""Spreading NumPy and SciPy work, which uses one core, over the cores that torch may use."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

MOST = 8  # each thread may hold a few copies of a scan's mask


def in_threads[Result](function: Callable[..., Result], *iterables: Iterable) -> list[Result]:
    """`map`, in order."""
    with ThreadPoolExecutor(min(MOST, torch.get_num_threads())) as pool:
        return list(pool.map(function, *iterables))
