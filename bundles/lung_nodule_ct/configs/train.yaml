imports: [$from monai_phiseg.networks.precision import default_device]
bundle_root: null
datalist: data/lidc/datalist.json
dataset_dir: null
output_dir: null
overwrite: false
start_from: null
device: $default_device()
seed: 0
memory_gb: 2
cache_dir: $str(@output_dir) + '/training/cache'
epochs: 96
steps_per_epoch: 289
batch_size: 32
learning_rate: 0.005
flip_axes: [0, 1]
quarter_turns: true
one_rater: false
val_interval: 96
val_samples: 100
ddp: {}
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
loss:
  _target_: monai_phiseg.PHiSegLoss
  per: foreground
  elbo_weight: 0.1
  energy_weight: 1.0
optimizer:
  _target_: monai_phiseg.engines.Muon
  params: $@network.parameters()
  lr: '@learning_rate'
  betas: [0.9, 0.99]
  weight_decay: 0.1
  fused: true
augment:
  _target_: monai_phiseg.transforms.BatchAugment
  patch_size: '@patch_size'
  flip_axes: '@flip_axes'
  quarter_turns: '@quarter_turns'
  degrees: $45 if @quarter_turns else 15
  warp_share: $1.0 if @presence else 0.5
train:
  preprocessing: '@preprocessing'
  dataset:
    _target_: Dataset
    data: null
    transform: '@train::preprocessing'
  store:
    _target_: monai_phiseg.data.CaseStore
    dataset: '@train::dataset'
    spatial_dims: '@spatial_dims'
    memory_gb: '@memory_gb'
    cache_dir: '@cache_dir'
  dataloader:
    _target_: monai_phiseg.data.PatchLoader
    store: '@train::store'
    augment: '@augment'
    device: '@device'
    batch_size: '@batch_size'
    steps_per_epoch: '@steps_per_epoch'
    centred: $bool(@crop_size)
    decoy_share: $0.1 * @needs_point
    one_rater: '@one_rater'
  step:
    _target_: monai_phiseg.engines.TrainStep
    network: '@network'
    loss: '@loss'
    optimizer: '@optimizer'
    augment: '@augment'
    ddp: '@ddp'
  inferer: '@inferer'
  handlers:
  - _target_: monai_phiseg.engines.Progress
    log_dir: $str(@output_dir) + '/training/logs'
  engine:
    _target_: monai_phiseg.engines.PHiSegTrainer
    max_epochs: '@epochs'
    train_data_loader: '@train::dataloader'
    step: '@train::step'
    validate: '@validate::evaluator'
    val_interval: '@val_interval'
    checkpoint: $str(@output_dir) + '/training/checkpoint.pt'
    seed: '@seed'
    train_handlers: '@train::handlers'
  trainer:
    _target_: monai_phiseg.engines.Job
    name: train
    max_epochs: '@epochs'
validate:
  dataset:
    _target_: Dataset
    data: null
  evaluator:
    _target_: monai_phiseg.engines.Validator
    segmenter: '@segmenter'
    dataset: '@validate::dataset'
    num_samples: '@val_samples'
    lean: 0.05
run: ['$@train::trainer.run()']
neighbours: [1.33, 1.1, -0.32]
