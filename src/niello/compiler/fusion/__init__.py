"""Partitions a graph into the groups that become kernels."""
