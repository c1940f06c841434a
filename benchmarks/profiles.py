"""Where the time goes: by kernel on a GPU, and by operator on the CPU."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from ignite.engine import Events
from networks import DEVICE, RECIPES, train_with
from timing import now, seconds, show
from torch.profiler import ProfilerActivity, profile

from monai_phiseg import PHiSeg, Sampler, SamplingInferer
from monai_phiseg.allocator import keep_freed_memory
from monai_phiseg.data import write_phantoms

ROWS = 8


def show_profile(title: str, function: Callable[[], Any]) -> None:
    """The time without the profiler, then the largest shares of the device's work."""
    on_gpu = DEVICE.type == "cuda"
    time = seconds(function) if on_gpu else seconds(function, 1, 1)
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as record:
        function()
        now()
    work = [(e.self_device_time_total if on_gpu else e.self_cpu_time_total, e) for e in record.key_averages()]
    total = sum(microseconds for microseconds, _ in work)
    show(title, time, note=f"{total / 1e6:.4g} s of work in the profile")
    for microseconds, event in sorted(work, key=lambda row: -row[0])[:ROWS]:
        print(f"    {microseconds / total:4.0%} {event.count:6} x {event.key[:100]}")


def profiles() -> None:
    image = torch.randn(1, 1, 128, 128, device=DEVICE)
    for name in ("lean", "paper"):
        show_profile(f"100 samples of 128x128: {name}", partial(Sampler(PHiSeg(2, 1, 2, name).to(DEVICE)), image, 100))

    network = PHiSeg(3, 1, 3, "lean", strides=[2] * 5).to(DEVICE)
    inferer, volume = SamplingInferer([64] * 3, seed=0), torch.randn(1, 1, 128, 128, 128)
    show_profile("16 samples of 128x128x128, in 27 windows: lean", partial(inferer, volume, network))

    with tempfile.TemporaryDirectory() as folder:
        datalist = write_phantoms(folder, (32, 1, 0), (128, 128))
        for name, batch, settings in RECIPES:
            kept: list[Any] = []
            train_with(datalist, Events.COMPLETED, kept.append, batch, epochs=1, steps_per_epoch=1, **settings)
            kept[0].network.train()
            keep_freed_memory(DEVICE.type == "cpu")  # as in the middle of an epoch
            show_profile(f"a step, batch {batch}: {name}", partial(_step, kept[0]))
            keep_freed_memory(False)


def _step(trainer: Any) -> None:
    trainer.step(*next(iter(trainer.loader)))
