"""Loads object code into this process."""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import Any

from niello import locks
from niello.errors import DeviceError
from niello.runtime.plan import Code

# A JIT keeps a few kilobytes for each library that it ever had, until it goes itself, along with its last library.
_LIBRARIES_PER_JIT = 128

_lock = locks.new()
_names = itertools.count()  # LLVM never lets a library's name be used again.
_loaded: weakref.WeakValueDictionary[Code, Library] = weakref.WeakValueDictionary()


class Library:
    """Its addresses are valid for as long as this object lives."""

    def __init__(self, code: Code, symbols: tuple[str, ...]) -> None:
        import llvmlite.binding as llvm  # Only now, since work on a GPU needs none.

        builder = llvm.JITLibraryBuilder().add_current_process()
        for image in code:
            builder.add_object_img(image)
        for symbol in symbols:
            builder.export_symbol(symbol)
        number = next(_names)
        try:
            self._handle = builder.link(_jit(number // _LIBRARIES_PER_JIT), f"niello{number}")
        except RuntimeError as error:
            raise DeviceError(f"a kernel cannot be loaded: {error}") from None

    def address(self, symbol: str) -> int:
        return int(self._handle[symbol])


def load(code: Code, *symbols: str) -> Library:
    with _lock:
        library = _loaded.get(code)
        if library is None:
            library = _loaded[code] = Library(code, symbols)
        return library


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps an object's code and constants apart, and aborts if they land over 2 GiB from each other.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
