"""Accuracy, level and speed studies. Run each as `python -m benchmarks.NAME`."""
