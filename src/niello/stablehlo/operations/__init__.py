"""The converters, by family. Importing a module adds its operations to the table."""

from niello.stablehlo.operations import control, elementwise, indexing, products, reductions, shapes, sorting

__all__ = ["control", "elementwise", "indexing", "products", "reductions", "shapes", "sorting"]
