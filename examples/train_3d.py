"""An ordinary MONAI 3D training script. Two lines switch it between MONAI's U-Net and PHiSeg.

    python examples/train_3d.py DATA [--unet]

DATA has images/ and labels/ with NIfTI files of the same names, such as the Decathlon's hippocampus task. The last
fifth of the names is held out, and the script prints its mean Dice.
"""

import argparse
import itertools
from pathlib import Path

import torch
from monai import transforms as T
from monai.data import CacheDataset, DataLoader
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.metrics import DiceMetric
from monai.networks import one_hot
from monai.networks.nets import UNet
from monai.utils import set_determinism

from monai_phiseg import PHiSeg, PHiSegLoss

PATCH, KEYS = (32, 48, 32), ("image", "label")


def main(data: Path, unet: bool, steps: int, classes: int, rate: float) -> None:
    set_determinism(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if unet:
        network = UNet(3, 1, classes, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2)
        loss_function = DiceCELoss(to_onehot_y=True, softmax=True)
    else:
        network = PHiSeg(3, 1, classes)
        loss_function = PHiSegLoss()

    cases = [{"image": path, "label": data / "labels" / path.name} for path in sorted(data.glob("images/*.nii*"))]
    held_out = max(1, len(cases) // 5)
    load = [T.LoadImaged(KEYS, ensure_channel_first=True), T.NormalizeIntensityd("image")]
    crop = [T.SpatialPadd(KEYS, PATCH), T.RandSpatialCropd(KEYS, PATCH)]
    training = CacheDataset(cases[:-held_out], T.Compose(load + crop), progress=False)
    batches = itertools.chain.from_iterable(itertools.repeat(DataLoader(training, batch_size=2, shuffle=True)))

    optimizer = torch.optim.Adam(network.to(device).parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in itertools.islice(batches, steps):
        optimizer.zero_grad()
        loss_function(network(batch["image"].to(device)), batch["label"].to(device)).backward()
        optimizer.step()
        schedule.step()

    dice = DiceMetric(include_background=False)
    with torch.no_grad():
        for batch in DataLoader(CacheDataset(cases[-held_out:], T.Compose(load), progress=False)):
            logits = sliding_window_inference(batch["image"].to(device), PATCH, 4, network.eval())
            dice(one_hot(logits.argmax(1, keepdim=True), classes), one_hot(batch["label"].to(device), classes))
    print(f"Dice {dice.aggregate().item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--unet", action="store_true")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--classes", type=int, default=3)
    parser.add_argument("--rate", type=float, default=1e-3)
    main(**vars(parser.parse_args()))
