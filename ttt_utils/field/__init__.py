"""Labelling new cameras with a finished model."""
