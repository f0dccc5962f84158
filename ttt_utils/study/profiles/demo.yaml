# Every notebook on simulated photos, in minutes, with no download.
dataset: simulated
notebooks:
  - 01_data_exploration
  - 02_backbone_stem
  - 03_joint_training
  - 04_tttpp_adaptation
  - 05_baseline_comparison
  - 06_failure_analysis
  - 07_camera_aware
  - 08_corruption_control
  - 09_continual_noise
  - 10_view_aggregation
  - 11_video_tracking
  - 12_your_own_cameras
  - 13_species_list
backbone: resnet10_slim
height: 48
width: 64
epochs: 10
training: {lr: 3.0e-3, views: gentle, balance: true}
joint: {lr: 1.0e-3, views: gentle}
rotation: {lr: 3.0e-4, freeze_statistics: true}
methods: [source, bn, tent, shot, shot-partial, tttpp]
tuning:
  shot: {epochs: 3, batch_size: 32}
  shot-partial: {epochs: 3, batch_size: 32}
  tttpp: {epochs: 4, batch_size: 32, queue: 128}
  ttt: {steps: 3, copies: 8}
  ttt-online: {copies: 8}
diagnostic_photos: 30
simulation: {train_cameras: 16, val_cameras: 4, test_cameras: 6, photos_per_camera: 32, appearance_shift: 0.75}
aware: {folds: 0, limits: [2, 10]}
naming: {model: null, draws: 1, labels: [10, 30], checked: [0.2, 0.5]}
explain: {draws: 1, map_levels: 2}
control:
  corruptions: [grain, haze]
  tuned_on: [grain]
  methods: [source, bn, tent, tttpp, eata, sar, lame, t3a, label-shift]
  episodic_photos: 40
  queue_ablation: [[32, 1], [32, 4]]
  moons_steps: 1500
continual:
  noise: [0, 0.03]
  passes: 2
  tuning:
    cotta: {views: 4, lr: 1.0e-3}
    noise-robust: {views: 4, lr: 1.0e-3}
aggregation: {magnitudes: 2}
tracking:
  training:
    videowalk: {channels: [16, 32], pretrained: false, steps: 30, lr: 1.0e-3}
    mast: {channels: [16, 16], pretrained: false, steps: 60, batch_size: 4, lr: 3.0e-3}
  shifts: [haze]
  severity: 5
  momenta: [0.5, 1]
  rates: {tent: [1.0e-2], ttt: [1.0e-4]}
  steps: 3
