"""Language models, from GGUF or safetensors."""

from niello.llm.model import LanguageModel, load
from niello.llm.replies import Reply
from niello.llm.session import Session

__all__ = ["LanguageModel", "Reply", "Session", "load"]
