"""Operators that all front ends share, as plain functions over primitives.

Axes are non-negative and in range: a front end checks them and converts its own conventions first.
"""
