from monai_phiseg.metrics.cumulative import GEDMetric, HungarianIoUMetric, SNCCMetric
from monai_phiseg.metrics.functional import compute_ged, compute_hungarian_iou, compute_mean_dice, compute_sncc

__all__ = [
    "GEDMetric",
    "HungarianIoUMetric",
    "SNCCMetric",
    "compute_ged",
    "compute_hungarian_iou",
    "compute_mean_dice",
    "compute_sncc",
]
