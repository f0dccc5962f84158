"""Profiles, the stored record, the notebook runner, the report and the command line."""
