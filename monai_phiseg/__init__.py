"""PHiSeg for MONAI. The exports load on first use, because importing torch and MONAI takes seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_phiseg.inferers import SamplingInferer
    from monai_phiseg.losses import PHiSegLoss
    from monai_phiseg.networks import DeterministicUNet, PHiSeg, ProbabilisticUNet, Sampler

__version__ = "0.1.0"
__all__ = ["DeterministicUNet", "PHiSeg", "PHiSegLoss", "ProbabilisticUNet", "Sampler", "SamplingInferer"]

_HOMES = dict.fromkeys(__all__, "networks") | {"PHiSegLoss": "losses", "SamplingInferer": "inferers"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
