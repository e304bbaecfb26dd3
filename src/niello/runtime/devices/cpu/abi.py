"""The memory that Python, the generated launcher and the kernels share. Positions count 64-bit words.

    kernel(arguments*, first item, end item, scratch*)      arguments: inputs, outputs, then sizes
    launch(team*, jobs*, job count, clock*) -> 0, 1 + the number of the step that met a fault, or why it paused
    serve(team*, thread number)                             returns when the team is dismissed
    visit(team*)                                            the same for a borrowed thread, which takes the next number
    dismiss(team*)
    fork(team*, phase, items)                               runs items of the kernel that calls it, on all threads

A job is [entry*, register count, register...]. Its entry is the first of a table, or the one at which to go on after
a pause. A clock has two words for each step, to which the launcher adds its nanoseconds and its runs.

An entry is [opcode, number, a, b], where `a` and `b` are values of two words: a base and an offset.
"""

from enum import IntEnum

# A value's base is a register's number or one of these.
ARENA_BASE = -1
NO_BASE = -2

ENTRY_WORDS = 6
LARGEST_WORD = 2**63 - 1

PAUSED = -1  # Its time is up. A status below this is a request: `FIRST_REQUEST` less the request's number.
FIRST_REQUEST = -2

# A thread's share is one word, with the next item in its low half and the end in its high half.
MOST_SHARED_ITEMS = 2**31 - 1
# An estimate of the fewest scalar operations for which handing work to other threads saves more than it costs.
LEAST_SHARED_WORK = 60_000


class Opcode(IntEnum):
    RUN = 0  # Step `number`, with `a` items and `b` work. The words after it are [kernel*, argument count, value...].
    RUN_AND_POLL = 1  # The same, and then pause if it is time to.
    END = 2  # The table has `number` steps.
    JUMP = 3  # By `number` words, if a <= b.
    ASK = 4  # Pause for request `number`, if a > b.
    EXCHANGE = 5  # The two registers from `number` on, with those from `a` on.
    POLL = 6  # Pause if it is time to, after `b` work.
    # The rest write register `number`. Sums and products saturate.
    LOAD_BOOL = 7
    LOAD_WORD = 8
    ADD = 9
    MUL = 10
    DIV = 11
    MOD = 12
    MIN = 13
    MAX = 14


class Team(IntEnum):
    """Words that change often each have two cache lines to themselves, as CPUs fetch lines in pairs."""

    THREADS = 0
    SCRATCH = 1
    SCRATCH_STRIDE = 2
    ARENA = 3
    SHARED_CALL = 4  # The address of a Call that all threads read.
    CLOCK_ID = 5
    STOP = 6
    FAULTY_SCRATCH = 7
    OWN_CALL = 8  # That of one for the caller alone, so that a small step disturbs no other thread's cache.
    # A team with no threads of its own borrows them for each launch that shares a step. These are addresses.
    BORROW = 9  # borrow(visit*, team*, threads)
    GIVE_BACK = 10  # It returns once they have all left.
    VISIT = 11
    MUTEX = 16
    CONDITION = 32
    HAS_SLEEPERS = 48
    STEP_SERIAL = 64
    TIME = 65  # Two words.
    HAS_BORROWED = 67
    VISITORS = 68
    ITEMS_LEFT = 80
    SHARES = 96


SHARE_STRIDE = 16


class Call(IntEnum):
    """The step that is running."""

    KERNEL = 0
    SERIAL = 1
    ARGUMENT_COUNT = 2
    PHASE = 3  # What the kernel passed to `fork`. It is always 0 in the caller's own call.
    ARGUMENTS = 4


class Scratch(IntEnum):
    """The head of each thread's scratch memory."""

    MEMO = 0  # For the kernel to remember what its scratch holds. It is 0 on a thread's first call in a step.
    STEP_SERIAL = 1
    FAULT_CHECK = 2  # 1 + the number of the check that failed.
    FAULT_INDEX = 3
    FAULT_EXTENT = 4
    COMMON = 5  # The address of the memory that all threads share.
    TEAM = 6  # These two are the addresses that a kernel needs in order to fork.
    FORK = 7
    PAYLOAD = 8


class Common(IntEnum):
    """Where a kernel's work items leave partial results, for the thread that finishes last to combine."""

    ITEMS_DONE = 0  # It is 0 between steps.
    NOTES = 8  # What a kernel that forks tells its items.
    PARTIALS = 16
    END = PARTIALS + 32768
