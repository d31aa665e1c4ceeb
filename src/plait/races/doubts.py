"""Find the loops in which one iteration writes what another reads, unless conditions on data keep them apart."""

from collections.abc import Collection, Sequence
from typing import Any

from plait.analysis.nests import Nest
from plait.ir import Function, Site
from plait.ir.operations import Load, Store
from plait.races.proofs import Given, Prover, Scope, given_in, scopes_in
from plait.storage import Field


def guarded_by_data(
    function: Function, sites: Collection[Site | None], fields: Sequence[Field], values: Sequence[Any]
) -> set[Site | None]:
    """Those of the loops at these sites, in any call or in this one. Assumes that the function has its scatters."""
    scopes = (scope for scope in scopes_in(function.body) if scope.loop.site in sites) if sites else ()
    return {scope.loop.site for scope in scopes if _may_meet(scope, given_in(function, fields, values))}


def _may_meet(scope: Scope, inputs: Given) -> bool:
    loop, own = scope.loop, scope.loop.body.own_values()
    loads, stores = ([op for op in loop.body.find(kind) if op.buffer not in own] for kind in (Load, Store))
    buffers = {op.buffer for op in loads} & {op.buffer for op in stores}
    for given in ({}, inputs) if buffers else ():
        prover = Prover(Nest(loop, around=scope.around, given=given))
        for buffer in buffers:
            writes, reads = ([op for op in accesses if op.buffer is buffer] for accesses in (stores, loads))
            if prover.meet_as_data_decide(writes, reads):
                return True
    return False
