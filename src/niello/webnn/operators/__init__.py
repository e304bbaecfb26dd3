"""The operators of `MLGraphBuilder`: the standard's spelling and validation over the shared composites."""
