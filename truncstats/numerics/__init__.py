"""Numerical building blocks. They see arrays and callables only."""
