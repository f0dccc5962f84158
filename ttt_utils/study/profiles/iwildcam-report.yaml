# The student report's settings, as read in its authors' code. That code also stops on test error, which here
# appears only as the oracle column of notebook 04.
extends: iwildcam
epochs: 20
training: {optimiser: sgd, lr: 0.2, schedule: constant, batch_size: 256, views: flip, keep: last}
joint: {lr: 0.2, head_only: true, views: no-crop}
notebooks: [01_data_exploration, 02_backbone_stem, 03_joint_training, 04_tttpp_adaptation, 05_baseline_comparison, 06_failure_analysis]
explain: {experiments: []}
methods: [source, tent, shot, tttpp]
protocols: [pooled-30%]
tuning:
  tent: {lr: 1.0e-3, batch_size: 256}
  shot: {lr: 1.0e-3, batch_size: 256, pseudo_weight: 1.0e-3}
  tttpp: {lr: 1.0e-2, contrast: false, batch_size: 256, queue: 256}
