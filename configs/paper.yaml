# PHiSeg as its authors released it: their architecture, level weights 1, 4, 16, ..., and Adam at a constant rate.
network_def#architecture: paper
presence: false
loss: {_target_: monai_phiseg.PHiSegLoss, level_weights: code}
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: "@learning_rate", fused: true}
learning_rate: 0.001
batch_size: 12
flip_axes: []
quarter_turns: false
augment#degrees: 10
augment#gamma: 0
augment#gain: 0
augment#noise: 0
train#step#max_norm: null
train#engine#warmup: 0
train#engine#decay: false
train#engine#significance: 0.5  # keep the weights of the lowest validation GED
