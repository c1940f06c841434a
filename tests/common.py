"""What several test files share."""

import csv
import io
import json
import os
import runpy
import socket
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from monai_phiseg import PHiSeg
from monai_phiseg.data import Phantom

ROOT = Path(__file__).parents[1]
TRAIN = ROOT / "bundles/phiseg/configs/train.yaml"
AFFINE = np.array([[-1, 0, 0, 30], [0, -1, 0, -20], [0, 0, 2.5, 100], [0, 0, 0, 1.0]])
# Settings for a training that takes a second.
QUICK = {"epochs": 2, "steps_per_epoch": 2, "batch_size": 2, "val_samples": 2, "network_def#width": 0.25}


def small(dims=2, classes=2, kind=PHiSeg, **options):
    """A small network whose normalisation has seen data, so that folding it is no identity."""
    options.setdefault("channels", (4, 8, 16, 16))
    network = kind(dims, 1, classes, **options)
    with torch.no_grad():
        for _ in range(30):
            network.sample(torch.randn(4, 1, *[16] * dims), 2)
        for name, parameter in network.named_parameters():
            if name.endswith("to_logits.0.bias"):
                parameter.zero_()
    return network.eval()


def flags(settings):
    return [part for key, value in settings.items() for part in (f"--{key}", value)]


def python(*arguments, processes=1, **options):
    """Run Python, under torchrun on loopback if there are several processes."""
    launcher = []
    if processes > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--master-addr=127.0.0.1"]
        launcher += [f"--master-port={port}"]
    threads = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""} if launcher else {}
    command = [sys.executable, *launcher, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | threads, **options)


def example(name, *arguments):
    """What a script prints. It runs in this process, since a new one spends seconds on the imports."""
    path = str(ROOT / "examples" / name)
    with mock.patch("sys.argv", [path, *map(str, arguments)]), redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(path, run_name="__main__")
    return printed.getvalue()


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights(model):
    return torch.load(model / "models/model.pt", weights_only=True)


def scan(seed=0):
    rng = np.random.default_rng(seed)
    phantom = Phantom.random((64, 64), rng)
    return np.stack([phantom.image(rng) for _ in range(3)], axis=-1).astype(np.int16)


def record(folder):
    return json.loads((folder / "measurements.json").read_text())
