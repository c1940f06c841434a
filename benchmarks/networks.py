"""Sampling, training steps and metrics. The baseline is the `paper` architecture in eager float32."""

import tempfile
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from timing import now, seconds, show

from monai_phiseg import PHiSeg, PHiSegLoss, Sampler, SamplingInferer, api
from monai_phiseg.data import write_phantoms
from monai_phiseg.metrics import compute_ged, compute_hungarian_iou, compute_sncc
from monai_phiseg.networks.precision import default_device

DEVICE = default_device()
RECIPES: tuple[tuple[str, int, dict[str, Any]], ...] = (  # with their batch sizes and settings
    ("ELBO, paper", 12, {"configs": ["paper"]}),
    ("ELBO, compact", 64, {"loss#energy_weight": 0, "network_def#architecture": "compact"}),
    ("ELBO, lean", 64, {"loss#energy_weight": 0}),
    ("default recipe", 32, {}),
)


def unet(dims: int) -> UNet:
    return UNet(dims, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2).to(DEVICE)


@torch.no_grad()
def sampling() -> None:
    image = torch.randn(1, 1, 128, 128, device=DEVICE)
    paper, compact, lean = (PHiSeg(2, 1, 2, name).to(DEVICE).eval() for name in ("paper", "compact", "lean"))
    copies = image.expand(10, -1, -1, -1)
    baseline = 10 * seconds(lambda: paper.sample(copies, 1), 3, 1)
    show("100 samples of 128x128: baseline, run whole for each", baseline)
    for name, draw in (
        ("paper, Sampler", Sampler(paper)),
        ("compact, net.sample", compact.sample),
        ("compact, Sampler in float32", Sampler(compact, torch.float32)),
        ("compact, Sampler", Sampler(compact)),
        ("lean, net.sample", lean.sample),
        ("lean, Sampler in float32", Sampler(lean, torch.float32)),
        ("lean, Sampler", Sampler(lean)),
        ("lean, compiled Sampler", Sampler(lean, compile=True)),
    ):
        time = seconds(
            partial(draw, image, 100), *((2, 1) if name.startswith("paper") and not image.is_cuda else (10, 3))
        )
        show(f"100 samples of 128x128: {name}", time, note=f"{baseline / time:.1f}x the baseline")
    show("one mask of 128x128: MONAI's UNet", seconds(partial(unet(2).eval(), image)))
    for size, classes, counts in (
        ((128, 128), 2, (1, 10, 1000)),
        ((200, 312), 10, (10, 100)),
        ((72, 88, 40), 2, (1, 10, 100)),
    ):
        sampler = Sampler(PHiSeg(len(size), 1, classes, "lean").to(DEVICE))
        image = torch.randn(1, 1, *size, device=DEVICE)
        for count in counts:
            show(f"{count} of {size}, {classes} classes: lean, Sampler", seconds(partial(sampler, image, count), 2))


def windows() -> None:
    """Volumes so large that their samples are blended a few at a time."""
    for side, classes, shape in ((48, 2, (170, 300, 260)), (128, 3, (180, 370, 250)), (128, 10, (180, 250, 180))):
        network = PHiSeg(3, 1, classes, "lean", strides=[2] * (side.bit_length() - 2)).to(DEVICE)
        draw = partial(SamplingInferer([side] * 3, 16, seed=0), torch.randn(1, 1, *shape), network)
        show(f"16 of {shape}, {classes} classes, windows of {side}", seconds(draw, 1, 0))


def step_time(network: torch.nn.Module, loss: Callable[..., torch.Tensor], *shape: int, repeats: int = 5) -> float:
    image, optimizer = torch.randn(shape, device=DEVICE), torch.optim.Adam(network.to(DEVICE).parameters())

    def step() -> None:
        optimizer.zero_grad()
        loss(network, image, (image > 1).long()).backward()
        optimizer.step()

    return seconds(step, repeats, 1)


def drop_in() -> None:
    loss, dice = PHiSegLoss(), DiceCELoss(to_onehot_y=True, softmax=True)
    for shape in ((12, 1, 128, 128), (2, 1, 64, 64, 64)):
        network = PHiSeg(len(shape) - 2, 1, 2)
        explicit = step_time(network, loss.compute, *shape)
        swap = step_time(network, lambda net, image, label: loss(net(image), label), *shape)
        show(f"step on {shape}: explicit route", explicit)
        show(f"step on {shape}: two-line swap", swap, note=f"{swap / explicit - 1:+.0%}")
        plain = step_time(unet(len(shape) - 2), lambda net, image, label: dice(net(image), label), *shape)
        show(f"step on {shape}: MONAI's UNet", plain)


def train_with(datalist: Path, event: Events, handler: Callable[[Engine], Any], batch: int, **settings: Any) -> None:
    """Train through the bundle on 128x128 patches, with one more event handler."""
    hook = SimpleNamespace(attach=lambda engine: engine.add_event_handler(event, handler))
    settings |= {"batch_size": batch, "patch_size": [128, 128], "+train#handlers": ["$@hook()"], "hook": lambda: hook}
    with tempfile.TemporaryDirectory() as folder:
        seconds(lambda: api.train(datalist, folder, **settings), 1, 0)


def bundle_rate(datalist: Path, batch: int, **settings: Any) -> float:
    """Images per second over whole epochs, with batching and augmentation."""
    marks, steps = [], 100 if DEVICE.type == "cuda" else 4
    settings |= {"epochs": 4, "val_interval": 4, "steps_per_epoch": steps}
    train_with(datalist, Events.EPOCH_STARTED, lambda _: marks.append(now()), batch, **settings)
    return batch * steps / min(b - a for a, b in pairwise(marks[1:]))


def training() -> None:
    baseline = 12 / step_time(PHiSeg(2, 1, 2, "paper"), PHiSegLoss().compute, 12, 1, 128, 128, repeats=2)
    show("ELBO at 128x128, batch 12: baseline", baseline, "images/s")
    with tempfile.TemporaryDirectory() as folder:
        datalist = write_phantoms(folder, (32, 1, 0), (128, 128))
        for name, batch, settings in RECIPES:
            rate = bundle_rate(datalist, batch, **settings)
            show(f"through the bundle, batch {batch}: {name}", rate, "images/s", f"{rate / baseline:.1f}x the baseline")


def metrics() -> None:
    for count, classes, size in (
        (100, 2, (128, 128)),
        (1000, 2, (128, 128)),
        (100, 10, (128, 128)),
        (16, 2, (128,) * 3),
    ):
        samples, raters = (torch.randint(classes, (1, n, *size), device=DEVICE, dtype=torch.uint8) for n in (count, 4))
        softmax = torch.rand(1, count, classes, *size, device=DEVICE).softmax(2)
        for name, function in (
            ("GED", partial(compute_ged, samples, raters, classes)),
            ("matched IoU", partial(compute_hungarian_iou, samples, raters, classes)),
            ("S_NCC", partial(compute_sncc, softmax, raters)),
        ):
            show(f"{name} of {count} of {size}, {classes} classes", seconds(function, 2, 1))
