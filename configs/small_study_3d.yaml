# After small_study, for small volumes such as the hippocampus: half the resolution and fewer steps.
spacing: [2, 2, 2]
patch_size: [24, 32, 24]
strides: [2, 2, 2, 2]
batch_size: 2
steps_per_epoch: 75
