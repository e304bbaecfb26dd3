"""Between text and tokens. It is imported only when a model is first given text."""
