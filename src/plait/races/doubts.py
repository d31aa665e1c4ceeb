"""Find the loops in which one iteration writes what another reads, unless conditions on data keep them apart."""

from collections.abc import Collection, Sequence
from typing import Any

from plait.analysis.nests import Nest
from plait.ir import Function, Site
from plait.ir.operations import Load, Store
from plait.races.proofs import Prover, given_in, scopes_in
from plait.storage import Field


def guarded_by_data(
    function: Function, sites: Collection[Site | None], fields: Sequence[Field], values: Sequence[Any]
) -> set[Site | None]:
    """Those of the loops at these sites, in any call or in this one. Assumes that the function has its scatters."""
    found = set()
    for scope in scopes_in(function.body) if sites else ():
        loop, own = scope.loop, scope.loop.body.own_values()
        loads, stores = ([op for op in loop.body.find(kind) if op.buffer not in own] for kind in (Load, Store))
        for buffer in {op.buffer for op in loads} & {op.buffer for op in stores} if loop.site in sites else ():
            writes, reads = ([op for op in accesses if op.buffer is buffer] for accesses in (stores, loads))
            nests = (Nest(loop, around=scope.around, given=given) for given in ({}, given_in(function, fields, values)))
            if any(Prover(nest).meet_as_data_decide(writes, reads) for nest in nests):
                found.add(loop.site)
    return found
