"""PyTorch. `torch.compile(module, backend="niello")` needs no import; `load` takes what `torch.export` makes."""

from niello.torch.exported import load
from niello.torch.stand_ins import any_length

__all__ = ["any_length", "load"]
