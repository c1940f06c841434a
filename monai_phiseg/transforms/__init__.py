from monai_phiseg.transforms.augment import BatchAugment
from monai_phiseg.transforms.intensity import (
    CT_WINDOWS,
    AsShown,
    AsShownd,
    CTWindow,
    CTWindowd,
    RobustNormalize,
    RobustNormalized,
    ScaleSlices,
    ScaleSlicesd,
)
from monai_phiseg.transforms.point import KeepAtPointd
from monai_phiseg.transforms.raters import LoadRaters, LoadRatersd, RandRater, RandRaterd
from monai_phiseg.transforms.samples import SummariseSamples, SummariseSamplesd
from monai_phiseg.transforms.spatial import ToModelGridd, ToSourceGridd

__all__ = [
    "CT_WINDOWS",
    "AsShown",
    "AsShownd",
    "BatchAugment",
    "CTWindow",
    "CTWindowd",
    "KeepAtPointd",
    "LoadRaters",
    "LoadRatersd",
    "RandRater",
    "RandRaterd",
    "RobustNormalize",
    "RobustNormalized",
    "ScaleSlices",
    "ScaleSlicesd",
    "SummariseSamples",
    "SummariseSamplesd",
    "ToModelGridd",
    "ToSourceGridd",
]
