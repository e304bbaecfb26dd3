"""Passes that find message passing in a dense graph, and make it sparse work."""
