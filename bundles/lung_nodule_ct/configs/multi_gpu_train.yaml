# For torchrun, after train.yaml or alone. Each process draws its own batch of batch_size.
imports:
  - $from monai_phiseg.engines import Job
  - $from monai_phiseg.networks.precision import default_device

ddp:  # arguments of DistributedDataParallel
  gradient_as_bucket_view: true

run:
  - $Job('train').run()
