"""Protocols, tuning and scores. Only this layer ever holds test labels."""
