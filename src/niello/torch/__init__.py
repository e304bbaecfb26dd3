"""PyTorch. `torch.compile(module, backend="niello")` needs no import; `load` takes what `torch.export` makes."""

from niello.torch.exported import load

__all__ = ["load"]
