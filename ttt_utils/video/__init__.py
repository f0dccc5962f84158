"""Self-supervised tracking of masks through videos, and its adaptation to each video."""
