from monai_phiseg.inferers.sampling import Drawn, SamplingInferer

__all__ = ["Drawn", "SamplingInferer"]
