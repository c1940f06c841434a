"""Sampling as fast as the device allows."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from monai_phiseg.networks.base import SamplingNetwork
from monai_phiseg.networks.blocks import plain
from monai_phiseg.networks.graphs import Graphed
from monai_phiseg.networks.precision import always_use_onednn, fast_dtype, to_channels_last

CPU_ACTIVATIONS = 1 << 23  # a chunk that stays in the processor's cache


class Sampler:
    """`network.sample`, tuned for the device that the network is on.

    It works on a copy with the normalisation folded into the convolutions, in bfloat16 where the hardware has it,
    channels-last, and in CUDA graphs. The copy is made anew whenever the network's weights have changed.

    Args:
        network: any network of this package, or its TorchScript export, which is run as it is.
        dtype: the precision of the convolutions, if not the fastest.
        compile: also fuse kernels with `torch.compile`, which takes up to a minute at the first call of a new shape.
    """

    def __init__(self, network: SamplingNetwork, dtype: torch.dtype | None = None, compile: bool = False) -> None:
        self.network, self.requested_dtype, self.compile = network, dtype, compile
        self.refresh()

    def refresh(self) -> None:
        """Copy the weights again. Only a replaced layer, or a few values changed through `.data`, need this call."""
        self.watch, self.device = _Watch(self.network), next(self.network.parameters()).device
        self.fast: SamplingNetwork
        if isinstance(self.network, torch.jit.ScriptModule):
            self.dtype, self.fast = torch.float32, self.network
        else:
            self.dtype = self.requested_dtype or fast_dtype(self.device)
            self.fast = _folded(self.network, self.dtype)
            if self.device.type == "cpu" and self.dtype == torch.float32 and not self.compile:
                always_use_onednn(self.fast)
        self.encode, self.draw = (
            torch.compile(each, dynamic=False) if self.compile else each for each in (self.fast.encode, self.fast.draw)
        )
        self.activations = CPU_ACTIVATIONS
        if self.device.type == "cuda":
            self.activations = min(1 << 29, torch.cuda.mem_get_info(self.device)[0] // 32)
        self.graphed = Graphed(self._sample)

    @torch.no_grad()
    def __call__(
        self,
        image: Tensor,
        num_samples: int = 16,
        generator: torch.Generator | None = None,
        temperature: float | list[float] = 1.0,
        noise: list[Tensor] | None = None,
    ) -> Tensor:
        """[B, N, C, ...] float32 logits on the network's device. The arguments are those of `PHiSeg.sample`."""
        self.follow()
        image = plain(image).to(self.device)
        noise = self.fast.prepare_noise(image, num_samples, generator, temperature, noise)
        out = torch.empty((len(image), noise[0].shape[1], self.fast.out_channels, *image.shape[2:]), device=self.device)
        for images, samples, logits in self.chunks(image, noise):
            out[images, samples] = logits
        return out

    def follow(self) -> None:
        if self.watch.has_changed():
            self.refresh()

    @torch.no_grad()
    def encoded(self, image: Tensor) -> list[Tensor]:
        return self._call(self.encode, image.to(self.device, self.dtype))

    @torch.no_grad()
    def chunks(
        self, image: Tensor, noise: list[Tensor], encoded: list[Tensor] | None = None
    ) -> Iterator[tuple[slice, slice, Tensor]]:
        """Which images, which samples, and their logits, which last until the next chunk.

        A batch of one image may come with its `encoded` form.
        """
        size, count = list(image.shape[2:]), noise[0].shape[1]
        fitting = self.fast.fitting(size, self.activations)
        per_chunk = -(-count // -(-count // fitting))  # equal chunks, so that few shapes need kernels or graphs
        step = max(1, fitting // max(count, 4))  # encoding an image takes the memory of a few samples
        for first in range(0, len(image), step):
            images = slice(first, first + step)
            if per_chunk == count and not encoded:
                part = image[images].to(self.device, self.dtype)
                yield images, slice(0, count), self.graphed(part, *(n[images].to(self.device) for n in noise))
                continue
            conditions = encoded or self.encoded(image[images])
            for start in range(0, count, per_chunk):
                samples = slice(start, min(count, start + per_chunk))
                chunk = [level[images, samples].to(self.device) for level in noise]
                yield images, samples, self._call(self.draw, conditions, chunk, size)

    def _sample(self, image: Tensor, *noise: Tensor) -> Tensor:
        return self._call(self.draw, self._call(self.encode, image), list(noise), list(image.shape[2:]))

    def _call(self, method: Any, *arguments: Any) -> Any:
        with torch.autocast(self.device.type, enabled=False):
            return method(*arguments)


class _Watch:
    """Tells whether a network's weights have been replaced, moved or changed since it was made.

    Fused optimisers, CUDA graphs and batch norm change them without PyTorch counting it, so it reads a value of each.
    """

    def __init__(self, network: nn.Module) -> None:
        modules = (module for name, module in network.named_modules() if not name.startswith("posterior"))
        tables: list[Any] = [table for module in modules for table in (module._buffers, module._parameters)]
        self.slots = [(t, name) for t in tables for name, w in t.items() if w is not None and w.is_floating_point()]
        self.firsts = [table[name].detach().as_strided([1], [1]) for table, name in self.slots]
        self.counted = [first for first in self.firsts if not first.is_inference()]
        self.seen = self._state()

    def has_changed(self) -> bool:
        return self._state() != self.seen

    def _state(self) -> tuple:
        places = [table[name].data_ptr() for table, name in self.slots]
        return places, [first._version for first in self.counted], torch.cat(self.firsts).tolist()


@torch.no_grad()
def _folded(network: SamplingNetwork, dtype: torch.dtype) -> SamplingNetwork:
    """A copy for sampling only: no posterior, and no batch norm after a convolution."""
    fast = copy.deepcopy(network, {id(getattr(network, "posterior", None)): None}).float().eval().requires_grad_(False)
    for block in [module for module in fast.modules() if type(module) is nn.Sequential]:
        for index in range(len(block) - 1, 0, -1):
            conv, norm = block[index - 1], block[index]
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.modules.batchnorm._BatchNorm):
                assert norm.running_mean is not None and norm.running_var is not None
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                )
                del block[index]
    to_channels_last(fast.to(dtype), network.spatial_dims)
    return fast
