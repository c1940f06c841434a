# CT in Hounsfield units. The window is lung, soft_tissue, liver, brain, bone, full, or [lowest, highest].
modality: CT
intensity: {_target_: monai_phiseg.transforms.CTWindowd, keys: image, window: soft_tissue}
