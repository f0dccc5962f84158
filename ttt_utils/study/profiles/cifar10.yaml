# The positive control: CIFAR-10 under fifteen corruptions. Needs `ttt-study data cifar10`.
dataset: cifar10
notebooks: [08_corruption_control, 09_continual_noise]
backbone: resnet10_slim
stem: cifar
height: 32
width: 32
epochs: 15
training: {optimiser: sgd, lr: 0.1, weight_decay: 5.0e-4, batch_size: 128, views: shift}
joint: {epochs: 45, views: simclr}
rotation: {epochs: 40}
rotation_norm: group
methods: [source, bn, tent, shot, tttpp, ttt, ttt-online, eata, sar, rotta, roid, deyo, lame, t3a, label-shift]
protocols: [pooled]
tuning:
  bn: {batch_size: 200}
  tent: {batch_size: 200}
  shot: {epochs: 5}
  tttpp: {epochs: 12, lr: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  ttt: {copies: 16, lr: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  ttt-online: {copies: 16, lr: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3]}
control:
  tuned_on: [gaussian_noise, motion_blur]
  clean_lr: 1.0e-3  # the TTT paper's
  queue_ablation: [[64, 1], [64, 4], [64, 16], [256, 1], [256, 4]]
continual:
  methods: [source, bn, tent, eata, sar, rotta, roid, cotta, noise-robust]
  tuning:
    cotta: &teacher {views: 8, lr: [1.0e-4, 1.0e-3, 1.0e-2]}
    noise-robust: *teacher
  batch_size: 100
  momenta: [0.99, 0.999]
  orders: 3
  negative_weights: [0.1, 1]
  cotta_parts: true
