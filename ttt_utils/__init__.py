"""The parts that the notebooks build their experiments from."""
