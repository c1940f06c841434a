from monai_phiseg.losses.functional import energy_score, gaussian_kl, tanimoto_distance
from monai_phiseg.losses.phiseg import PHiSegLoss

__all__ = ["PHiSegLoss", "energy_score", "gaussian_kl", "tanimoto_distance"]
