"""Runs every kernel with each buffer hard against a page that cannot be touched, so that an overrun is a crash."""

import ctypes
import functools
import itertools
import mmap

import numpy as np
from signatures import operands_for
from workloads import WORKLOADS

import niello
from niello.tuning import kernels_for

_PROT_NONE = 0
_libc = ctypes.CDLL(None)


def fenced(array, at_end):
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, mmap.PAGESIZE + pages):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + fence), mmap.PAGESIZE, _PROT_NONE) == 0
    start = mmap.PAGESIZE + (pages - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def main():
    rng = np.random.default_rng(0)
    for workload in WORKLOADS:
        for signature in niello.load(workload()[0]).signatures:
            for kernel, size in itertools.product(kernels_for(signature)[:-1], (1, 3, 13, 33)):
                for at_end in (False, True):
                    kernel.run(*operands_for(signature, size, rng, place=functools.partial(fenced, at_end=at_end)))
                print("ran", workload.__name__, kernel, size, flush=True)


if __name__ == "__main__":
    main()
