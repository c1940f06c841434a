"""What the benchmarks share."""

import contextlib
import io
import time
from collections.abc import Callable
from typing import Any

import torch


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(function: Callable[[], Any], repeats: int = 5, warmup: int = 3) -> float:
    """The best of `repeats`, with what the function prints left out. Three calls are enough to capture a graph."""
    times = []
    with contextlib.redirect_stdout(io.StringIO()):
        for _ in range(warmup + repeats):
            start = now()
            function()
            times.append(now() - start)
    return min(times[warmup:])


def show(what: str, value: float, unit: str = "s", note: str = "") -> None:
    print(f"  {what:64}{value:10.4g} {unit:9}{note}", flush=True)
