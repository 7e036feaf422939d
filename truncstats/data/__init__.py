"""User input, files and datasets."""
