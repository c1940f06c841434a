from monai_phiseg.networks.base import SamplingNetwork
from monai_phiseg.networks.baselines import DeterministicUNet, ProbabilisticUNet
from monai_phiseg.networks.phiseg import PHiSeg
from monai_phiseg.networks.sampler import Sampler

__all__ = ["DeterministicUNet", "PHiSeg", "ProbabilisticUNet", "Sampler", "SamplingNetwork"]
