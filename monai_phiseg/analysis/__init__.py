from monai_phiseg.analysis.downstream import Distribution, propagate, vertical_cup_to_disc
from monai_phiseg.analysis.representatives import representative_samples

__all__ = ["Distribution", "propagate", "representative_samples", "vertical_cup_to_disc"]
