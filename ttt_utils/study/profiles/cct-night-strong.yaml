# The Caltech night photos with a strong source: a linear probe on frozen DINOv2-S, which has LayerNorm and no batch statistics.
extends: cct-night
notebooks: [05_baseline_comparison]
backbone: vit_small_patch14_dinov2.lvd142m
frozen: true
height: 252
width: 336
methods: [source, tent, sar, lame, t3a, label-shift]
tuning:
  tent: {lr: [1.0e-5, 1.0e-4, 1.0e-3], batch_size: [16, 4]}
  sar: {lr: [2.5e-5, 2.5e-4, 2.5e-3], batch_size: [16, 4]}
