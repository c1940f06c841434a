# The Probabilistic U-Net of Kohl et al. 2018. Put it after paper.yaml for that recipe.
network_def:
  _target_: monai_phiseg.ProbabilisticUNet
  spatial_dims: "@spatial_dims"
  in_channels: "@in_channels"
  out_channels: $len(@labels)
  strides: "@strides"
presence: false
loss: {_target_: monai_phiseg.PHiSegLoss}
