"""From a graph to a plan: passes, fusion, solvers and code generation."""
