"""Draws plans and traces as web pages, and exports traces."""
