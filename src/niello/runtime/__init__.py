"""Runs plans. Nothing here needs the compiler: a plan carries all its code."""
