"""Samples of a patch that is encoded once."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_phiseg.explore.patch import Patch
from monai_phiseg.inferers.windows import Axis, on_canvas
from monai_phiseg.networks import PHiSeg, Sampler, SamplingNetwork
from monai_phiseg.networks.blocks import crop, upsample
from monai_phiseg.transforms.grid import as_images

NUM_SAMPLES = {2: 8, 3: 4}


class Drawing(NamedTuple):
    """Maps of one slice for a 2D network, with Z = 1, and of the whole patch for a 3D one."""

    samples: np.ndarray  # [N, X, Y, Z] class indices
    stages: np.ndarray  # [levels, X, Y, Z]: one sample after each level, from the finest, which is the sample itself
    foreground: np.ndarray  # [levels, X, Y, Z]: its probability at those stages, from 0 to 255


class Drawer:
    """Draws on a patch with the `Sampler`'s folded network."""

    def __init__(self, network: SamplingNetwork, patch: Patch) -> None:
        self.sampler, self.window = Sampler(network), patch.window
        self.net, self.count = self.sampler.fast, NUM_SAMPLES[network.spatial_dims]
        images = as_images(patch.image, network.spatial_dims)
        axes = [Axis(length, side, 0, ()) for length, side in zip(images.shape[2:], self.window, strict=True)]
        self.images = on_canvas(images, axes).to(self.sampler.device, self.sampler.dtype)
        self.visible = [axis.visible()[0] for axis in axes]
        self._encoded, self._drawn = lru_cache(64)(self._encode), lru_cache(4)(self._draw)

    def __call__(self, index: int, seed: int, temperature: list[float], followed: int) -> tuple[Drawing, int]:
        """The drawing that holds slice `index`, with the stages of the `followed` sample, and that slice's Z in it."""
        image, z = (index, 0) if self.net.spatial_dims == 2 else (0, index)
        return self._drawn(image, seed, tuple(temperature), followed), z

    def _encode(self, image: int) -> list[Tensor]:
        return self.net.encode(self.images[image : image + 1])

    @torch.no_grad()
    def _draw(self, image: int, seed: int, temperature: tuple[float, ...], followed: int) -> Drawing:
        net, conditions, generator = self.net, self._encoded(image), torch.Generator().manual_seed(seed)
        noise = net.prepare_noise(self.images[:1], self.count, generator, list(temperature), None)
        if isinstance(net, PHiSeg):
            draws = net.prior(conditions, noise).draws
            logits = net.decode(draws, self.window, self.sampler.dtype)[0]
            stages = self._running_sums(net, [draw[:, followed, None] for draw in draws], logits[followed])
        else:
            logits = net.draw(conditions, noise, self.window)[0]
            stages = logits[followed, None]
        maps = logits.max(1).indices, stages.max(1).indices, 255 * (1 - stages.softmax(1)[:, 0])
        arrays = [each[(slice(None), *self.visible)].to(torch.uint8).cpu().numpy() for each in maps]
        return Drawing(*(each if each.ndim == 4 else each[..., None] for each in arrays))

    def _running_sums(self, net: PHiSeg, draws: list[Tensor], final: Tensor) -> Tensor:
        """[levels, C, ...] logits of one sample, at the resolution of its `final` ones."""
        stages = torch.stack([final] * len(draws))
        if net.presence and final[1:].max() <= 0:  # a sample that finds nothing has nothing to build up
            return stages
        sums = net.decoder(draws, self.window, self.sampler.dtype)
        for level in range(-1, -len(draws), -1):
            stages[level, 1:] = crop(upsample(net.logit_strides[level], smooth=True)(sums[level][0]), self.window)[0]
        return stages
