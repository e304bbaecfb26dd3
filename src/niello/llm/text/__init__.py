"""Between text and tokens. It is imported only when a model is first given text."""

import tokenizers

from niello.errors import UnsupportedError

if not tokenizers.__version__.startswith("0."):
    raise UnsupportedError(f"tokenizers {tokenizers.__version__} is too new; install with: pip install 'niello[llm]'")
