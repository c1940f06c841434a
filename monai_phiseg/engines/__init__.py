from monai_phiseg.engines.evaluator import Evaluator
from monai_phiseg.engines.handlers import MeanGED, MeanHungarianIoU, MeanSNCC, Progress
from monai_phiseg.engines.job import Job
from monai_phiseg.engines.model import TrainedModel
from monai_phiseg.engines.optimizer import Muon
from monai_phiseg.engines.predictor import Predictor
from monai_phiseg.engines.segmenter import Segmenter
from monai_phiseg.engines.step import Objective, TrainStep
from monai_phiseg.engines.trainer import PHiSegTrainer
from monai_phiseg.engines.validation import Validator

__all__ = [
    "Evaluator",
    "Job",
    "MeanGED",
    "MeanHungarianIoU",
    "MeanSNCC",
    "Muon",
    "Objective",
    "PHiSegTrainer",
    "Predictor",
    "Progress",
    "Segmenter",
    "TrainStep",
    "TrainedModel",
    "Validator",
]
