"""Regression with a truncated, censored or selected outcome."""
