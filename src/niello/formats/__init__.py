"""Readers of graph and sparse matrix files. They know nothing of the rest of Niello."""
