# Your own labelled cameras: ttt-study run --profile own --data PHOTOS -p labels FILE
dataset: own
notebooks: [12_your_own_cameras]
backbone: vit_base_patch14_dinov2.lvd142m  # the best of notebook 07
frozen: true
height: 252
width: 336
methods: [source, lame, t3a, camera-aware]
protocols: [per-camera]
# For `frozen: false`.
epochs: 10
training: {lr: 1.0e-4, views: gentle, balance: true}
joint: {lr: 3.0e-5}
