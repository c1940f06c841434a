"""Time each interface: `python benchmarks/run.py [PART ...]`. Compare only figures from one run."""

import sys

import commands
import masks
import networks
import organs
import profiles
import reading
import torch

from monai_phiseg.networks.precision import fast_dtype

PARTS = {
    "sampling": networks.sampling,
    "windows": networks.windows,
    "training": networks.training,
    "drop-in": networks.drop_in,
    "metrics": networks.metrics,
    "reading": reading.main,
    "commands": commands.commands,
    "cohorts": commands.cohorts,
    "volumes": commands.volumes,
    "masks": masks.main,
    "organs": organs.main,
    "profiles": profiles.profiles,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no such part: {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    device = networks.DEVICE
    print(f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads, {fast_dtype(device)}")
    for name in sys.argv[1:] or PARTS:
        print(name)
        PARTS[name]()
