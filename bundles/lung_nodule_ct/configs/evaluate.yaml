imports: [$from monai_phiseg.networks.precision import default_device]
bundle_root: null
datalist: null
dataset_dir: null
output_dir: null
overwrite: false
device: $default_device()
seed: 0
split: test
num_samples: 100
levels: false
network: $@network_def.to(@device)
segmenter:
  _target_: monai_phiseg.engines.Segmenter
  network: '@network'
  preprocessing: '@preprocessing'
  inferer: '@inferer'
  postprocessing: '@postprocessing'
  labels: '@labels'
  class_names: '@class_names'
  modality: '@modality'
model:
  _target_: monai_phiseg.engines.TrainedModel
  root: '@bundle_root'
data: null
engine:
  _target_: monai_phiseg.engines.Evaluator
  segmenter: '@segmenter'
  model: '@model'
  data: '@data'
  output_dir: '@output_dir'
  split: '@split'
  num_samples: '@num_samples'
  seed: '@seed'
  levels: '@levels'
  overwrite: '@overwrite'
evaluator:
  _target_: monai_phiseg.engines.Job
  name: evaluate
run: [$@evaluator.run()]
