# Adaptation for video tracking on its own benchmark. Needs `ttt-study data davis`.
dataset: davis
notebooks: [11_video_tracking]
tracking:
  training:
    videowalk: {steps: 400, lr: 1.0e-5, freeze_statistics: true}
    mast: {channels: [64, 128], steps: 1000, batch_size: 8, lr: 5.0e-4}
  steps: 10
  rates: {tent: [1.0e-4, 1.0e-3, 1.0e-2], ttt: [1.0e-6, 1.0e-5, 1.0e-4]}
# Notebook 11 reads none of these.
backbone: resnet18.tv_in1k
height: 32
width: 32
epochs: 1
methods: [source]
