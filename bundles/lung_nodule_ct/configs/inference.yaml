imports: [$from monai_phiseg.networks.precision import default_device]
bundle_root: null
dataset_dir: null
point: null
series: null
output_dir: null
overwrite: false
device: $default_device()
seed: 0
num_samples: 32
spatial_dims: 2
in_channels: 1
labels: [0, 1]
class_names: [background, nodule]
modality: CT
intensity:
  _target_: monai_phiseg.transforms.ScaleSlicesd
  keys: image
axcodes: LPS
spacing: [[0.45, 1.0], [0.45, 1.0], null]
crop_size: [128, 128]
needs_point: true
fit_to_patch: false
one_object: false
patch_size: [64, 64]
strides: [[2, 2], [2, 2], [2, 2], [2, 2], [2, 2]]
presence: true
temperature: 1.0
network_def:
  _target_: monai_phiseg.PHiSeg
  spatial_dims: $@spatial_dims or 2
  in_channels: $@in_channels or 1
  out_channels: $len(@labels or [0, 1])
  strides: '@strides'
  presence: $bool(@presence)
  architecture: compact
  channels: [16, 32, 48, 64, 96, 96]
preprocessing:
  _target_: Compose
  transforms:
  - _target_: LoadImaged
    keys: image
    reader:
      _target_: monai_phiseg.io.VolumeReader
      channels: '@in_channels'
  - _target_: EnsureChannelFirstd
    keys: image
  - _target_: monai_phiseg.transforms.LoadRatersd
    keys: label
    labels: $@labels or 2
    allow_missing_keys: true
  - _target_: monai_phiseg.transforms.ToModelGridd
    keys: [image, label]
    axcodes: '@axcodes'
    spacing: '@spacing'
    crop_size: '@crop_size'
    needs_point: '@needs_point'
    largest: $@patch_size if @fit_to_patch else None
    allow_missing_keys: true
  - '@intensity'
inferer:
  _target_: monai_phiseg.SamplingInferer
  roi_size: '@patch_size'
  temperature: '@temperature'
  one_object: $bool(@one_object)
  centre_only: $bool(@crop_size)
  seed: 0
  neighbours: '@neighbours'
postprocessing:
  _target_: Compose
  transforms:
  - _target_: monai_phiseg.transforms.KeepAtPointd
    _disabled_: $not @needs_point
    keys: pred
  - _target_: monai_phiseg.transforms.ToSourceGridd
    keys: pred
  - _target_: monai_phiseg.transforms.SummariseSamplesd
    num_classes: '@network_def::out_channels'
    given_found: '@needs_point'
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
dataset:
  _target_: Dataset
  data:
    _target_: monai_phiseg.data.find_inputs
    inputs: '@dataset_dir'
    point: '@point'
    series: '@series'
    channels: '@in_channels'
    output_dir: '@output_dir'
  transform: '@preprocessing'
engine:
  _target_: monai_phiseg.engines.Predictor
  segmenter: '@segmenter'
  model: '@model'
  dataset: '@dataset'
  output_dir: '@output_dir'
  num_samples: '@num_samples'
  seed: '@seed'
  overwrite: '@overwrite'
evaluator:
  _target_: monai_phiseg.engines.Job
  name: inference
run: [$@evaluator.run()]
neighbours: [1.33, 1.1, -0.32]
