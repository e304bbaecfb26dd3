"""The memory that Python, the generated launcher and the kernels share. Positions count 64-bit words.

    kernel(arguments*, first item, end item, scratch*)      arguments: inputs, outputs, then sizes
    launch(team*, jobs*, job count, clock*) -> 0, or 1 + the number of the step that met a fault
    serve(team*, thread number)                             returns when the team stops

A job is [table*, tensor count, tensor*...]. A table is [step count, step...], and a step is
[kernel*, items, whether to share them, argument count, (base, offset)...].
"""

from enum import IntEnum

# An argument's base is a tensor's number or one of these.
ARENA_BASE = -1
NO_BASE = -2

# A thread's share is one word, with the next item in its low half and the end in its high half.
MOST_SHARED_ITEMS = 2**31 - 1


class Team(IntEnum):
    """Words that change often each have two cache lines to themselves, as CPUs fetch lines in pairs."""

    THREADS = 0
    SCRATCH = 1
    SCRATCH_STRIDE = 2
    ARENA = 3
    ARGUMENTS = 4
    CLOCK_ID = 5
    STOP = 6
    FAULTY_SCRATCH = 7
    MUTEX = 16
    CONDITION = 32
    HAS_SLEEPERS = 48
    KERNEL = 64
    STEP_SERIAL = 65
    ITEMS_LEFT = 80
    SHARES = 96


SHARE_STRIDE = 16


class Scratch(IntEnum):
    """The head of each thread's scratch memory."""

    MEMO = 0  # For the kernel to remember what its scratch holds. It is 0 on a thread's first call in a step.
    STEP_SERIAL = 1
    FAULT_CHECK = 2  # 1 + the number of the check that failed.
    FAULT_INDEX = 3
    FAULT_EXTENT = 4
    COMMON = 5  # The address of the memory that all threads share.
    PAYLOAD = 8


class Common(IntEnum):
    """Where a kernel's work items leave partial results, for the thread that finishes last to combine."""

    ITEMS_DONE = 0  # It is 0 between steps.
    PARTIALS = 16
    END = PARTIALS + 32768
