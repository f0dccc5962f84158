"""Plots, tables and widgets."""
