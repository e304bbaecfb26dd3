"""Signatures as loops over terms: plain data, for any back end."""
