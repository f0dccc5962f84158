# Whole bursts of twenty species, labelled from their names alone. Needs `ttt-study data missouri`.
dataset: missouri
notebooks: [13_species_list]
backbone: hf-hub:timm/ViT-B-16-SigLIP2
height: 224
width: 224
epochs: 1  # nothing is trained
methods: [source, camera-aware]
protocols: [pooled]
naming: {test: true}
