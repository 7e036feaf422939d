"""Tests for truncation."""
