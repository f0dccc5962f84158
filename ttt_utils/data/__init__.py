"""Data sets: readers, the simulator, the pixel cache and augmented views."""
