imports:
  - $from monai_phiseg.networks.precision import default_device

bundle_root: null  # a trained bundle; by default the one that holds this file
dataset_dir: null  # a scan, a folder of scans, a CSV file of points, or a list of those
point: null  # R, A and S in mm, for a model that outlines what it is pointed at
series: null  # the number, UID or description of the DICOM series to take
output_dir: null
overwrite: false
device: $default_device()
seed: 0
num_samples: 32

# The model. What is left as it stands here is taken from the trained bundle.
spatial_dims: null
in_channels: null
labels: null
class_names: null
modality: null
intensity: null
axcodes: null
spacing: null
crop_size: null
needs_point: false
fit_to_patch: null
one_object: null
patch_size: null
strides: null
presence: null
temperature: 1.0

network_def:
  _target_: monai_phiseg.PHiSeg
  spatial_dims: $@spatial_dims or 2
  in_channels: $@in_channels or 1
  out_channels: $len(@labels or [0, 1])
  strides: "@strides"
  presence: $bool(@presence)
preprocessing:
  _target_: Compose
  transforms:
    - _target_: LoadImaged
      keys: image
      reader: {_target_: monai_phiseg.io.VolumeReader, channels: "@in_channels"}
    - _target_: EnsureChannelFirstd
      keys: image
    - _target_: monai_phiseg.transforms.LoadRatersd
      keys: label
      labels: $@labels or 2
      allow_missing_keys: true
    - _target_: monai_phiseg.transforms.ToModelGridd
      keys: [image, label]
      axcodes: "@axcodes"
      spacing: "@spacing"
      crop_size: "@crop_size"
      needs_point: "@needs_point"
      largest: $@patch_size if @fit_to_patch else None
      allow_missing_keys: true
    - "@intensity"
inferer:
  _target_: monai_phiseg.SamplingInferer
  roi_size: "@patch_size"
  temperature: "@temperature"
  one_object: $bool(@one_object)
  centre_only: $bool(@crop_size)
  seed: 0
postprocessing:
  _target_: Compose
  transforms:
    - _target_: monai_phiseg.transforms.KeepAtPointd
      _disabled_: $not @needs_point
      keys: pred
    - _target_: monai_phiseg.transforms.ToSourceGridd
      keys: pred
    - _target_: monai_phiseg.transforms.SummariseSamplesd
      num_classes: "@network_def#out_channels"
      given_found: "@needs_point"

network: $@network_def.to(@device)
segmenter:
  _target_: monai_phiseg.engines.Segmenter
  network: "@network"
  preprocessing: "@preprocessing"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  labels: "@labels"
  class_names: "@class_names"
  modality: "@modality"
model:
  _target_: monai_phiseg.engines.TrainedModel
  root: "@bundle_root"
dataset:
  _target_: Dataset
  data:
    _target_: monai_phiseg.data.find_inputs
    inputs: "@dataset_dir"
    point: "@point"
    series: "@series"
    channels: "@in_channels"
    output_dir: "@output_dir"
  transform: "@preprocessing"
engine:
  _target_: monai_phiseg.engines.Predictor
  segmenter: "@segmenter"
  model: "@model"
  dataset: "@dataset"
  output_dir: "@output_dir"
  num_samples: "@num_samples"
  seed: "@seed"
  overwrite: "@overwrite"
evaluator: {_target_: monai_phiseg.engines.Job, name: inference}

run:
  - $@evaluator.run()
