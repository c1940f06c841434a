# The shipped model: it outlines the nodule at a point, and is trained on 128x128 crops of LIDC-IDRI.
class_names: [background, nodule]
modality: CT
intensity: {_target_: monai_phiseg.transforms.ScaleSlicesd, keys: image}
spatial_dims: 2
spacing: [[0.45, 1.0], [0.45, 1.0], null]
crop_size: [128, 128]
needs_point: true
patch_size: [64, 64]
network_def#architecture: compact
network_def#channels: [16, 32, 48, 64, 96, 96]
epochs: 96
learning_rate: 0.005
val_interval: 96
val_samples: 100
validate#evaluator#lean: 0.05
