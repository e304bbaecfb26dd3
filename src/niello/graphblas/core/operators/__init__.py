"""Operators: their classes, their formulas, and the tracing of those that users write."""
