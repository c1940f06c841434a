"""Layers that work in 2D and 3D, with a stride per axis, on any spatial size."""

from collections.abc import Sequence

import torch
from monai.data import MetaTensor
from torch import Tensor, nn
from torch.nn import functional as F


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Batch norm that uses its running statistics where a batch has too few values to estimate them.

    Small inputs shrink to a single voxel at the coarsest levels, where ordinary batch norm fails on a batch of one
    and is a sign function on a batch of two.
    """

    def forward(self, x: Tensor) -> Tensor:
        estimate = self.training and x.numel() >= 16 * x.shape[1]
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, estimate, 0.1, self.eps)


class Conv3d(nn.Conv3d):
    """On the CPU in bfloat16, torch 2.13 gives garbage weight gradients for an input that is exactly 2 deep.

    One more slice of zeros, which the padding would supply anyway, avoids that and changes nothing else.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[2] == 2 and not input.is_cuda and torch.is_grad_enabled():
            return self._conv_forward(F.pad(input, [0, 0, 0, 0, 0, 1]), self.weight, self.bias)[:, :, :2]
        return self._conv_forward(input, self.weight, self.bias)


def conv(dims: int, in_channels: int, out_channels: int, kernel: int = 3, bias: bool = True) -> nn.Module:
    return (nn.Conv2d if dims == 2 else Conv3d)(in_channels, out_channels, kernel, padding=kernel // 2, bias=bias)


def conv_norm(dims: int, in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(conv(dims, in_channels, out_channels, bias=False), BatchNorm(out_channels))


def convs(dims: int, in_channels: int, out_channels: int, count: int) -> nn.Sequential:
    """`count` times convolution, normalisation and ReLU."""
    layers: list[nn.Module] = []
    for width in [in_channels, *[out_channels] * (count - 1)]:
        layers += [*conv_norm(dims, width, out_channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def crop(x: Tensor, size: list[int]) -> Tensor:
    """The leading corner of the last axes. Pooling rounds sizes up, so what is upsampled again can be too large."""
    for axis, length in enumerate(size):
        if x.shape[axis - len(size)] != length:
            x = x.narrow(axis - len(size), 0, length)
    return x


def pool(x: Tensor, stride: list[int]) -> Tensor:
    """Average pooling that rounds sizes up."""
    kernel = [min(step, x.shape[2 + axis]) for axis, step in enumerate(stride)]
    if max(kernel) == 1:
        return x
    if len(stride) == 2:
        return F.avg_pool2d(x, kernel, ceil_mode=True)
    if x.stride(1) == 1 and not x.is_cuda:  # only the 2D kernel takes channels last, and without a copy
        planes = _pool_channels_last(x.movedim(1, -1).flatten(0, 1), kernel[1:])
        columns = _pool_channels_last(per_sample(planes.flatten(1, 2), x.shape[0]), [kernel[0], 1])
        return columns.unflatten(2, list(planes.shape[1:3])).movedim(-1, 1)
    return F.avg_pool3d(x if x.is_cuda else x.float(), kernel, ceil_mode=True).to(x.dtype)  # no bf16 on the CPU


def _pool_channels_last(x: Tensor, kernel: list[int]) -> Tensor:
    return F.avg_pool2d(x.movedim(-1, 1), kernel, ceil_mode=True).movedim(1, -1)


class Pool(nn.Module):
    def __init__(self, stride: Sequence[int]) -> None:
        super().__init__()
        self.stride = list(stride)

    def forward(self, x: Tensor) -> Tensor:
        return pool(x, self.stride)


def upsample(stride: Sequence[int], smooth: bool) -> nn.Module:
    mode = ("bilinear", "trilinear")[len(stride) - 2] if smooth else "nearest"
    return nn.Upsample(scale_factor=tuple(float(step) for step in stride), mode=mode)


class SmoothLogits(nn.Module):
    """`upsample(stride, smooth=True)`. With few channels, the CPU is several times faster one axis at a time."""

    def __init__(self, stride: Sequence[int]) -> None:
        super().__init__()
        self.stride, self.at_once = list(stride), upsample(stride, smooth=True)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:
            return self.at_once(x)
        rows = F.interpolate(x.flatten(1, -2), scale_factor=float(self.stride[-1]), mode="linear")
        x = rows.reshape(list(x.shape[:-1]) + [-1])
        for axis in range(x.dim() - 2, 1, -1):
            step, length = self.stride[axis - 2], x.shape[axis]
            padded = torch.cat([x.narrow(axis, 0, 1), x, x.narrow(axis, length - 1, 1)], axis).unsqueeze(axis + 1)
            shares = (torch.arange(step, dtype=x.dtype, device=x.device) + (1 - step % 2) / 2) / step
            shares = shares.reshape([step] + [1] * (x.dim() - 1 - axis))
            between = torch.lerp(padded.narrow(axis, 0, length + 1), padded.narrow(axis, 1, length + 1), shares)
            x = between.flatten(axis, axis + 1).narrow(axis, (step + 1) // 2, step * length)
        return x


class PixelShuffle(nn.Module):
    """Channels to space, with a factor per axis, which neither torch's nor MONAI's takes."""

    def __init__(self, factor: Sequence[int]) -> None:
        super().__init__()
        self.factor = list(factor)
        self.order = [0, 1] + [index for axis in range(len(factor)) for index in (2 + len(factor) + axis, 2 + axis)]

    def forward(self, x: Tensor) -> Tensor:
        size = list(x.shape[2:])
        grown = [length * self.factor[axis] for axis, length in enumerate(size)]
        x = x.reshape([x.shape[0], -1] + self.factor + size).permute(self.order)
        return x.reshape([x.shape[0], x.shape[1]] + grown)


def per_sample(x: Tensor, images: int) -> Tensor:
    """[B*N, ...] as [B, N, ...]."""
    return x.reshape([images, -1] + list(x.shape[1:]))


def with_background(logits: Tensor) -> Tensor:
    """[B, N, C-1, ...] foreground logits as [B, N, C, ...]: the background's logit is zero."""
    return torch.cat([torch.zeros_like(logits[:, :, :1]), logits], dim=2)


def plain(x: Tensor) -> Tensor:
    """Without a MetaTensor's bookkeeping, which is slow and cannot follow samples folded into the batch."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a test that stands alone)
        if isinstance(x, MetaTensor):
            x = x.as_tensor()
    return x


def like(x: Tensor, image: Tensor) -> Tensor:
    """With the image's metadata, if it has any, so that `Invertd` and `SaveImaged` know where `x` lies."""
    return MetaTensor(x).copy_meta_from(image) if isinstance(image, MetaTensor) else x
