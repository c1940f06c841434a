from monai_phiseg.networks.base import SamplingNetwork
from monai_phiseg.networks.baselines import DeterministicUNet, ProbabilisticUNet, matched_one_level
from monai_phiseg.networks.export import export_onnx
from monai_phiseg.networks.phiseg import PHiSeg
from monai_phiseg.networks.sampler import Sampler

__all__ = [
    "DeterministicUNet",
    "PHiSeg",
    "ProbabilisticUNet",
    "Sampler",
    "SamplingNetwork",
    "export_onnx",
    "matched_one_level",
]
