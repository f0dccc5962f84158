# The same control with the TTT++ paper's CIFAR-100 settings. Needs `ttt-study data cifar100`.
extends: cifar10
dataset: cifar100
tuning:
  tttpp: {lr: [1.0e-5, 3.0e-5, 1.0e-4, 3.0e-4], queue: 2048, encoder_scale: 5, projection_scale: 20}
control:
  clean_lr: null
  queue_ablation: [[128, 1], [128, 4], [128, 8], [128, 16]]
continual:
  tuning:
    cotta: {views: 8, confident: 0.72}
    noise-robust: {views: 8, confident: 0.72}
