# MR, whose intensities have no fixed scale.
modality: MR
intensity: {_target_: monai_phiseg.transforms.RobustNormalized, keys: image}
