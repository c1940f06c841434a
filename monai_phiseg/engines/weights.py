"""Weights on disk."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monai_phiseg.errors import InputError
from monai_phiseg.io.atomic import atomic_path, remove_leftovers


def save_file(content: Any, path: Path) -> None:
    """A failure, such as a full disk, leaves the earlier file as it was."""
    buffer = io.BytesIO()  # torch's own writer reports a full disk in riddles
    torch.save(content, buffer)
    try:
        remove_leftovers(path.parent, [path.name])
        with atomic_path(path) as temporary:
            temporary.write_bytes(buffer.getvalue())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; make room, and run the same command to carry on") from error


def load_file(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        cause = "it is damaged, or holds more than tensors" if path.exists() else "no such file"
        raise InputError(f"{path}: {cause}; use the file that training wrote") from error


def halved(network: nn.Module) -> dict[str, Tensor]:
    """The state with its kernels in float16. Biases and statistics are few, and need their range."""
    return {
        name: value.to("cpu", torch.float16 if value.dim() > 1 else value.dtype).contiguous()
        for name, value in network.state_dict().items()
    }


def load_weights(network: nn.Module, path: Path) -> None:
    weights = load_file(path)
    try:
        network.load_state_dict(weights)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: these weights do not fit network_def; use them with the configs they were trained with"
        ) from error
    if not all(value.isfinite().all() for value in weights.values()):
        raise InputError(f"{path}: some weights are not finite; use the file that training wrote")
