# MONAI's U-Net, trained with cross-entropy. It gives one mask. Put it after paper.yaml for that recipe.
network_def:
  _target_: monai_phiseg.DeterministicUNet
  spatial_dims: "@spatial_dims"
  in_channels: "@in_channels"
  out_channels: $len(@labels)
  strides: "@strides"
presence: false
loss: {_target_: monai_phiseg.PHiSegLoss}
