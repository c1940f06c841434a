"""The device, number format, memory layout and convolution that are fastest here."""

import torch
from torch import Tensor, nn


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def to_channels_last(network: nn.Module, spatial_dims: int) -> None:
    layout = torch.channels_last if spatial_dims == 2 else torch.channels_last_3d
    network.to(memory_format=layout)  # type: ignore[call-overload]


def always_use_onednn(network: nn.Module) -> None:
    """For float32 on the CPU, where torch gives one small volume to a convolution that is three times slower.

    It judges the size without the last axis, so most layers of an encoder count as small.
    """
    for parent in list(network.modules()) if torch.backends.mkldnn.is_available() else []:
        for name, child in parent.named_children():
            if isinstance(child, nn.Conv3d) and child.padding_mode == "zeros":
                setattr(parent, name, _OneDNNConv3d(child))


class _OneDNNConv3d(nn.Module):
    def __init__(self, conv: nn.Conv3d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self.geometry: tuple = conv.padding, conv.stride, conv.dilation, conv.groups

    def forward(self, x: Tensor) -> Tensor:
        return torch.mkldnn_convolution(x, self.weight, self.bias, *self.geometry)
