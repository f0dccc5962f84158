# Learned aggregation of views on its own benchmark. Needs `ttt-study data flowers102`.
dataset: flowers102
notebooks: [10_view_aggregation]
backbone: resnet18.tv_in1k
pretrained: true
height: 192
width: 192
epochs: 10
training: {lr: 5.0e-4, views: shift, keep: last}
methods: [source]
aggregation:
  task: supervised
  magnitudes: 4
  splits: 20
  models:
    MobileNetV2: {backbone: mobilenetv2_100.ra_in1k, training.lr: 1.0e-3}
  larger:
    ResNet-50: {backbone: resnet50.tv_in1k, training.lr: 2.0e-4, epochs: 8}
