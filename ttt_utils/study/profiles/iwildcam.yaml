# The whole of iWildCam2020-WILDS, for one GPU. Needs `ttt-study data iwildcam`.
extends: cct-night
dataset: iwildcam
seeds: 1
folds: 0
backbone: resnet50.tv_in1k
height: 224
width: 224
epochs: 12
training: {lr: 1.0e-4, batch_size: 128, views: gentle, balance: false}
joint: {lr: 3.0e-5, views: simclr-blur}
rotation: {lr: 1.0e-5}
explain: {stream_photos: 1024, stronger: null}
tuning:
  shot: {epochs: 5, batch_size: 64}
  shot-partial: {epochs: 5, batch_size: 64}
  tttpp: {epochs: 8, batch_size: 128, queue: 1536}
  bn: &online {batch_size: 64}
  tent: *online
  eata: {batch_size: 64, redundancy: 0.05}
  sar: *online
  rotta: *online
  roid: *online
  deyo: *online
  camera-aware: {weight: [0, 0.25, 0.5, 1.0]}
aware: {fine_tuned: true, folds: 0, variants: null}
aggregation: {magnitudes: 10}
