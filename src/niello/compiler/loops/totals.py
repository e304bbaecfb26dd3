"""Long reductions with few results, as two nests: one reduces a part of the elements, and one the parts' totals."""

from __future__ import annotations

from dataclasses import dataclass

from niello.compiler.loops import nest
from niello.compiler.loops.nest import Nest
from niello.ir import dims, terms
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import DType
from niello.ir.primitives import Reduce
from niello.ir.signature import Signature
from niello.ir.terms import Fold, Load, Lookup, Store, Term, Within

MOST_PARTS = 64
MOST_TOTALS = 512  # Of each part.
_FEWEST_IN_A_PART = 1 << 14
_GRAIN = 64


@dataclass(frozen=True)
class Split:
    """For each value of `part`, `first` writes the `buffers`. The parts follow from the sizes alone."""

    part: Variable
    first: Nest
    second: Nest
    buffers: dict[str, DType]
    work: Dim


def split(signature: Signature) -> Split | None:
    root, reduced = signature.outputs[0], [x.inputs[0].size for x in signature.nodes if isinstance(x.op, Reduce)]
    if all(dims.at_most(size, 2 * _FEWEST_IN_A_PART) for size in reduced) or root.op.starts_kernel:
        return None
    if (
        not isinstance(root.size, int)
        or not 0 < root.size * len(reduced) <= MOST_TOTALS
        or not nest.is_dense_nest(signature)
    ):
        return None
    whole = nest.lower(signature, keeps_rows=False)
    everything = terms.walk(*whole.body)
    folds = [term for term in everything if isinstance(term, Fold)]
    enclosed = terms.walk(
        *(x for term in everything if isinstance(term, Fold | Within | Lookup) for x in term.children)
    )
    if not folds or len(folds) > len(reduced) or any(fold in enclosed or _long_loop(fold) is None for fold in folds):
        return None
    # One that all results share would be computed for each of them.
    if any(loop.name not in fold.free for loop in whole.loops for fold in folds):
        return None
    part = Variable("part", dims.minimum(dims.maximum(sum(reduced) // _FEWEST_IN_A_PART, 1), MOST_PARTS))
    place = part * root.size + dims.flatten(whole.loops, [loop.extent for loop in whole.loops])
    names = {fold: f"totals{number}" for number, fold in enumerate(folds)}
    first = tuple(Store(fold.dtype, name, place, _of_part(fold, part)) for fold, name in names.items())
    totals: dict[Term, Term] = {
        x: Fold(x.dtype, x.op, (part,), Load(x.dtype, name, place)) for x, name in names.items()
    }
    second = Nest(whole.loops, tuple(terms.swap(whole.body, totals)))
    return Split(part, Nest(whole.loops, first), second, {name: x.dtype for x, name in names.items()}, whole.work)


def _long_loop(fold: Fold) -> Variable | None:
    return next((loop for loop in fold.variables if not dims.at_most(loop.extent, MOST_PARTS - 1)), None)


def _of_part(fold: Fold, part: Variable) -> Fold:
    loop = _long_loop(fold)
    assert loop is not None
    # Parts of a contiguous run start on whole vectors.
    length = dims.round_up(dims.ceil_div(loop.extent, part.extent), _GRAIN if loop is fold.variables[-1] else 1)
    own = Variable(f"own {loop.name}", dims.maximum(dims.minimum(length, loop.extent - part * length), 0))
    (body,) = terms.substitute([fold.body], {loop: part * length + own})
    return Fold(fold.dtype, fold.op, tuple(own if x is loop else x for x in fold.variables), body)
