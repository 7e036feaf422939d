"""Estimating a distribution from truncated or censored samples."""
