"""Decides which nodes reach memory. Every other node is computed inside the one kernel that reads it.

The walk goes from the results toward the inputs. When it meets a node it already knows every place where a kernel
reads it, and at which index. The node joins its readers' group if that computes each element about once; otherwise
it starts a group of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from niello.compiler.loops.lowering import Variables
from niello.compiler.loops.products import is_divided
from niello.compiler.passes.buffers import overwritten
from niello.compiler.passes.epilogues import LONGEST_EPILOGUE, follows
from niello.compiler.passes.sparse.edges import gathered
from niello.ir import dims, terms
from niello.ir.dims import Dim, Shape, Variable
from niello.ir.dtypes import INT8, UINT8
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import (
    Constant,
    Conv,
    Copy,
    Elementwise,
    EntryRows,
    Pad,
    Part,
    Reduce,
    RowReduce,
    Sweep,
    Transpose,
    Traversal,
    View,
)
from niello.ir.primitives.traversals import whole
from niello.ir.terms import Term

# Layer norm reads its operand in three passes.
_MOST_PASSES = 3
# This bounds the recursion in later stages, and the time that LLVM takes over one kernel.
_DEEPEST = 64
# And this bounds a kernel that is wide. Each part of a concatenation or a padding is a branch, which costs more.
_MOST_READS = 256
_READS_IN_A_BRANCH = 4


@dataclass(eq=False)
class Group:
    """The nodes of one kernel. It loops over the elements of its first output."""

    outputs: list[Node]
    position: int
    stage: int
    index: Shape = ()
    inputs: dict[Node, bool] = field(default_factory=dict)  # For each, whether it is read only at `index`.
    has_product: bool = False
    has_gates: bool = False  # Unlike other products, they may be several, and feed several outputs.
    has_reduction: bool = False
    cost: int = 0  # To compile, counted in reads of operands.

    @property
    def root(self) -> Node:
        return self.outputs[0]

    @property
    def is_full(self) -> bool:
        return self.cost > _MOST_READS

    @property
    def updates(self) -> list[tuple[Node, Node]]:
        """Each output that is written into the buffer of an input, with that input."""
        pairs = ((node, node.op.number if isinstance(node.op, Part) else 0) for node in self.outputs)
        return [(node, whole(node).inputs[number]) for node, number in pairs if number < whole(node).op.overwrites]

    def reads(self, node: Node, is_aligned: bool) -> None:
        self.inputs[node] = self.inputs.get(node, True) and is_aligned


@dataclass(frozen=True)
class Access:
    """A place where a kernel reads a node."""

    group: Group
    index: Shape
    loops: Shape  # The loops around it, outermost first.
    depth: int = 0
    is_direct: bool = True  # Each element of the root reads a different one, and all are read.
    is_repeated: bool = False
    is_conditional: bool = False
    needs_memory: bool = False  # Only views may come between the reader and a buffer.
    feeds_convolution: bool = False
    is_on_demand: bool = False  # Only some elements are read, so it never pays to compute them all beforehand.


def fuse(graph: Graph, stages: dict[Node, int]) -> list[Group]:
    """The groups, in an order in which they can run."""
    return _Fuser(graph, stages).run()


class _Fuser:
    def __init__(self, graph: Graph, stages: dict[Node, int]) -> None:
        self._graph, self._stages = graph, stages
        self._variables = Variables()
        self._accesses: dict[Node, dict[tuple[Group, Shape], Access]] = defaultdict(dict)
        self._results = set(graph.stored)
        self._overwritten = {node.inputs[number] for node in graph.nodes for number in overwritten(node)}
        self._gathered = gathered(graph)
        self._walks: dict[Dim, Node] = {}  # For each variable that runs over a row's entries, the pattern's offsets.

    def run(self) -> list[Group]:
        groups = []
        for position, node in reversed(list(enumerate(self._graph.nodes))):
            accesses = list(self._accesses.pop(node, {}).values())
            is_wanted = node in self._results or node in self._overwritten
            inside: list[Access]
            if node.op.is_in_memory or isinstance(node.op, Part):
                inside = []
            elif isinstance(node.op, Traversal) and (is_wanted or not self._is_current_row(node, accesses)):
                groups.append(self._start_traversal(node, node.op, position))
                inside = []
            elif not is_wanted and self._can_stay_inside(node, accesses):
                inside = accesses
            elif host := self._host_for_extra_output(node, accesses):
                host.group.outputs.append(node)
                inside = [host]
            elif is_wanted or accesses:
                index = self._variables.new(node.shape)
                groups.append(Group([node], position, self._stages[node], index))
                inside = [Access(groups[-1], index, index)]
            for access in accesses:
                if access not in inside:
                    access.group.reads(node, access.index == access.group.index)
            for access in inside:
                self._visit_operands(node, access)
        return sorted(groups, key=running_order)

    def _is_current_row(self, node: Node, accesses: list[Access]) -> bool:
        return isinstance(node.op, EntryRows) and all(self._walks.get(x.index[0]) is node.inputs[0] for x in accesses)

    def _start_traversal(self, node: Node, op: Traversal, position: int) -> Group:
        used = {user.op: user for user in self._graph.users[node]}
        parts = [Part(number, *kind) for number, kind in enumerate(op.parts(*node.inputs))]
        outputs = [used.get(part) or Node.of(part, node) for part in parts] or [node]
        index = self._variables.new(node.inputs[op.on_demand[0]].shape) if isinstance(op, Sweep) else ()
        group = Group(outputs, position, self._stages[node], index)
        visits_all = isinstance(op, Sweep) and not op.listing(node)
        for number, operand in enumerate(node.inputs):
            is_fused = number in op.on_demand
            is_swept = index and (is_fused or number < op.overwrites)
            at = index if is_swept else self._variables.new(operand.shape)
            if is_fused and op.walks is not None:
                self._walks[at[0]] = node.inputs[op.walks]
            on_demand = is_fused and not visits_all
            self._note(operand, Access(group, at, at, 1, False, needs_memory=not is_fused, is_on_demand=on_demand))
        return group

    def _can_stay_inside(self, node: Node, accesses: list[Access]) -> bool:
        if not node.inputs or isinstance(node.op, EntryRows) or not accesses:
            return True
        if any(access.depth > _DEEPEST for access in accesses):
            return False
        if isinstance(node.op, View):
            return not (isinstance(node.op, Transpose) and any(_is_worth_copying(node, x) for x in accesses))
        if node.op.starts_kernel or isinstance(node.op, Copy) or any(access.needs_memory for access in accesses):
            return False
        if node in self._gathered and not any(access.group.is_full for access in accesses):
            return True
        if not _is_heavy(node) and not isinstance(node.op, Reduce):
            accesses = [access for access in accesses if not access.is_on_demand]
            if not accesses:
                return True
        first = accesses[0]
        if first.group.is_full:
            return False
        if any(access.group is not first.group or not _is_computed_once(node, access) for access in accesses):
            return False
        root = first.group.root.op
        if root.starts_kernel and (_is_heavy(node) or (isinstance(node.op, Reduce) and not root.is_unordered)):
            return False
        # These take many elements in a row on one thread, and a pattern's row may be long.
        is_sequential = first.group.has_reduction or first.group.root.op.is_sequential
        if isinstance(node.op, RowReduce) and is_sequential:
            return False
        group = first.group
        if _is_heavy(node):
            is_taken = group.has_product or group.has_reduction
            is_crowded = (group.has_gates or len(group.outputs) > 1) and not _joins_as_gate(node, first)
            return len(accesses) == 1 and first.is_direct and not is_taken and not is_crowded
        if isinstance(node.op, Reduce):
            return len(accesses) == 1 and not group.has_product and not group.has_gates
        return len(accesses) <= _MOST_PASSES

    def _host_for_extra_output(self, node: Node, accesses: list[Access]) -> Access | None:
        """The first kernel to read a map can also store it, if it visits its elements in their own order."""
        if not accesses or not isinstance(node.op, Elementwise) or node in self._overwritten:
            return None
        # A product's epilogue is the better place for it.
        if isinstance(node.op, Copy) or _follows_product(node):
            return None
        group = min((access.group for access in accesses), key=running_order)
        own = [access for access in accesses if access.group is group]
        if len(own) > 1 or group.is_full or group.has_product or group.root.op.starts_kernel:
            return None
        (access,) = own
        is_aligned = node.shape == group.root.shape and access.index == group.index and access.is_direct
        return access if is_aligned and access.depth <= _DEEPEST and group.stage == self._stages[node] else None

    def _visit_operands(self, node: Node, access: Access) -> None:
        group, op = access.group, node.op
        is_gate = _joins_as_gate(node, access)
        group.has_gates |= is_gate
        group.has_product |= _is_heavy(node) and not is_gate
        group.has_reduction |= isinstance(op, Reduce)
        if access.is_repeated and not isinstance(op, View | Pad):
            access = replace(access, loops=_loops_after_lifting(access), is_repeated=False)
        recorder = _Recorder(self._variables, self._walks)
        if op.starts_kernel and not isinstance(op, EntryRows):
            for base in node.inputs[: op.overwrites]:
                group.reads(base, False)
            # It is taken to go through each of its other operands once, and through those of one shape together.
            is_alone = op.overwrites or op.is_unordered
            indices = {} if is_alone else {node.shape: access.index}
            for operand in node.inputs[op.overwrites :]:
                if operand.shape not in indices:
                    indices[operand.shape] = recorder.variables(operand.shape)
                recorder.reads.append((operand, indices[operand.shape]))
            access = replace(access, loops=recorder.loops if is_alone else access.loops + recorder.loops)
        else:
            op.element(node, access.index, recorder)
            access = replace(access, loops=access.loops + recorder.loops)
        group.cost += len(recorder.reads) * (_READS_IN_A_BRANCH if op.branches else 1)
        keeps_elements = isinstance(op, Elementwise) or (isinstance(op, View) and op.inverse(()) is not None)
        for number, (operand, index) in enumerate(recorder.reads):
            self._note(
                operand,
                Access(
                    group,
                    index,
                    access.loops,
                    access.depth + 1,
                    access.is_direct and keeps_elements,
                    access.is_repeated or op.repeats,
                    access.is_conditional or op.branches,
                    access.needs_memory or node.op.is_product or number in recorder.looked_up,
                    access.feeds_convolution or (isinstance(op, Conv) and number == 0),
                    access.is_on_demand or (isinstance(op, RowReduce) and index[0] in self._walks),
                ),
            )

    def _note(self, node: Node, access: Access) -> None:
        """Two paths to the same element are one access, with the restrictions of both."""
        key = access.group, access.index
        if other := self._accesses[node].get(key):
            access = replace(
                max(access, other, key=lambda x: len(x.loops)),
                depth=max(access.depth, other.depth),
                is_direct=access.is_direct and other.is_direct,
                is_repeated=access.is_repeated or other.is_repeated,
                is_conditional=access.is_conditional or other.is_conditional,
                needs_memory=access.needs_memory or other.needs_memory,
                is_on_demand=access.is_on_demand or other.is_on_demand,
            )
        self._accesses[node][key] = access


class _Recorder:
    """A Reader that only notes what is read."""

    def __init__(self, variables: Variables, walks: dict[Dim, Node]) -> None:
        self._variables, self._walks = variables, walks
        self.looked_up = range(0)  # Which of the reads are at an index that arrives as data.
        self.reads: list[tuple[Node, Shape]] = []
        self.loops: Shape = ()

    def __call__(self, operand: Node, index: Sequence[Dim]) -> Term:
        self.reads.append((operand, tuple(index)))
        return terms.literal(0, operand.dtype)

    def variables(self, extents: Sequence[Dim]) -> Shape:
        self.loops += (new := self._variables.new(extents))
        return new

    def lookup(self, node: Node, positions: Sequence[Term], shape: Shape, body: Callable[[Shape], Term]) -> Term:
        first, result = len(self.reads), body(self._variables.new(shape))
        self.looked_up = range(first, len(self.reads))
        return result

    def entries(self, offsets: Node, row: Dim, count: Dim) -> Variable:
        entry = self._variables.one(count)
        self._walks[entry] = offsets
        self.loops += (entry,)
        return entry

    def row_of(self, offsets: Node, entry: Dim) -> Dim:
        return 0


def _is_heavy(node: Node) -> bool:
    """A dense product, or a sparse one with features. A kernel has at most one, and maps after it."""
    return node.op.is_product or (isinstance(node.op, RowReduce) and node.rank > 1)


def _joins_as_gate(node: Node, access: Access) -> bool:
    group = access.group
    return node.op.is_gate and node.shape == group.root.shape and access.index == group.index


def running_order(group: Group) -> tuple[int, int]:
    return group.stage, group.position


def _loops_after_lifting(access: Access) -> tuple[Variable, ...]:
    used = frozenset[str]().union(*map(dims.free, access.index))
    loops = [loop for loop in access.loops if isinstance(loop, Variable)]
    while loops and loops[-1].name not in used:
        loops.pop()
    return tuple(loops)


def _is_computed_once(node: Node, access: Access) -> bool:
    """A repeated read is still computed once if it can be lifted out of the loops that repeat it."""
    # Padding computes nothing, so it is its operand that must not be repeated.
    if not access.is_repeated or isinstance(node.op, Pad):
        return True
    loops = _loops_after_lifting(access)
    is_liftable = not access.is_conditional and dims.at_most(dims.product(x.extent for x in loops), node.size)
    # Every thread would compute a whole reduction again.
    return is_liftable and bool(loops or not isinstance(node.op, Reduce))


def _is_worth_copying(transpose: Node, access: Access) -> bool:
    """A product reads its operands many times, so one that a transpose has scattered is first put in order."""
    if not access.needs_memory or isinstance(transpose.inputs[0].op, Constant):
        return False
    return is_divided(access.index) or access.feeds_convolution


def _follows_product(node: Node) -> bool:
    reach = LONGEST_EPILOGUE if node.dtype in (INT8, UINT8) else 4
    return follows(node, lambda x: _is_heavy(x) and not x.op.is_gate, reach)
