# Real night photos from Caltech Camera Traps. Needs `ttt-study data cct-night`.
dataset: cct-night
notebooks:
  - 01_data_exploration
  - 02_backbone_stem
  - 03_joint_training
  - 04_tttpp_adaptation
  - 05_baseline_comparison
  - 06_failure_analysis
  - 07_camera_aware
  - 09_continual_noise
  - 10_view_aggregation
  - 12_your_own_cameras
  - 13_species_list
seeds: 3
folds: 5
backbone: resnet18.tv_in1k
pretrained: true
height: 144
width: 192
epochs: 10
training: {lr: 3.0e-4, views: gentle, balance: true}
joint: {lr: 1.0e-4, views: simclr}
rotation: {lr: 3.0e-5, freeze_statistics: true}
methods: [source, bn, tent, shot, shot-partial, tttpp, ttt, ttt-online, eata, sar, rotta, roid, deyo, lame, t3a, label-shift]
tuning:
  # A camera has few photos, so only in small batches does an online method answer any after it has learnt.
  bn: &online {batch_size: [64, 16, 4]}
  tent: *online
  eata: *online
  sar: *online
  rotta: *online
  roid: *online
  deyo: *online
  shot: {epochs: 5, batch_size: 32}
  shot-partial: {epochs: 5, batch_size: 32}
  tttpp: {epochs: 8, batch_size: 32, queue: 128}
  ttt: {steps: 3, copies: 8}
  ttt-online: {copies: 8}
  camera-aware: {weight: 1.0}  # chosen on the held-out folds
explain:
  stream_photos: 150
  stronger:
    {backbone: vit_small_patch14_dinov2.lvd142m, height: 252, width: 336, frozen: true, methods: [source]}
naming: {test: true}
aware:
  variants:
    384 pixels: {height: 288, width: 384}
    DINOv2-S at 336 pixels: {backbone: vit_small_patch14_dinov2.lvd142m, height: 252, width: 336}
    DINOv2-B at 336 pixels: {backbone: vit_base_patch14_dinov2.lvd142m, height: 252, width: 336}
continual:
  passes: 3
  noise: [0, 1.0e-5, 3.0e-5, 1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3]
  studied_at: null  # the strongest that leaves a task on the validation cameras
  cotta_parts: true
aggregation: {magnitudes: 4}
