"""The machinery behind `niello.graphblas`. Nothing here is public."""
