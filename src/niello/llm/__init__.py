"""Language models, from GGUF or safetensors."""

from niello.llm.model import LanguageModel, load
from niello.llm.session import Session

__all__ = ["LanguageModel", "Session", "load"]
