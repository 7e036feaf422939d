"""List decoding: candidate laws from rows that are mostly corrupted."""
