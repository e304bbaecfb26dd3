"""Passes over dense tensors."""
