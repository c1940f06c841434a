"""ONNX export. The noise is an input: a graph that drew its own would replay the same samples in each new runtime."""

from collections.abc import Sequence
from os import PathLike

import torch
from torch import Tensor, nn

from monai_phiseg.networks.base import SamplingNetwork


class _GivenNoise(nn.Module):
    def __init__(self, network: SamplingNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, *noise: Tensor) -> Tensor:
        return self.network.draw(self.network.encode(image), list(noise), list(image.shape[2:]))


def export_onnx(
    network: SamplingNetwork, path: str | PathLike[str], size: Sequence[int], num_samples: int = 16
) -> None:
    """Write a graph from `image` [1, channels, *size] and standard normal `noise_0` (finest), ... to `logits`.

    It needs the `onnx` extra. The network is left in evaluation mode.
    """
    image = torch.zeros(1, network.in_channels, *size, device=next(network.parameters()).device)
    noise = network.draw_noise(image, num_samples)
    names = ["image", *(f"noise_{level}" for level in range(len(noise)))]
    module = _GivenNoise(network).eval()
    torch.onnx.export(
        module, (image, *noise), path, input_names=names, output_names=["logits"], external_data=False, verbose=False
    )
