# Adaptation for video tracking on its own benchmark. Needs `ttt-study data davis`.
dataset: davis
notebooks: [11_video_tracking]
tracking:
  training:
    videowalk:
      padding: reflect
      batch_size: 16
      candidates: # a patch is a third of the crop
        - {channels: [64, 128, 256, 512], crop: 192, steps: 300, batch_size: 8} # nearest to the authors' recipe
        - {channels: [64, 128, 256, 512], crop: 96, steps: 600}
        - {channels: [64, 128, 256], crop: 144, steps: 400}
        - {channels: [64, 128, 256], crop: 96, steps: 800, lr: 3.0e-4}
        - {channels: [64, 128], crop: 96, steps: 800, lr: 3.0e-4}
    mast: {channels: [64, 128], crop: 112, steps: 1000, batch_size: 8, lr: 5.0e-4}
  severity: null # for each corruption, the one that costs about what it did in the paper
  steps: 10
  rates: {tent: [1.0e-4, 1.0e-3, 1.0e-2], ttt: [1.0e-6, 1.0e-5, 1.0e-4]}
# Notebook 11 reads none of these.
backbone: resnet18.tv_in1k
height: 32
width: 32
epochs: 1
methods: [source]
