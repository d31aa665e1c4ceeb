"""Reverse-mode differentiation, as a transform of the front end's IR. The rules stand beside their operations.

transform     the pass: finds each `gradient`, and puts the reverse sweep in its place
preparation   what is refused or rewritten first
activity      which values lie between the inputs and the loss
hazards       which memory is overwritten before the reverse sweep can read it
context       what all parts of one gradient share
sweep         reverses a run of operations; knows how to come by a forward value, and where an adjoint is
shadows       the arrays that hold the adjoints of arrays
loops         reverses serial loops; with `tapes`, and `checkpoints` where those would outgrow the budget
parallel      reverses parallel loops; `saving` keeps what their iterations have read
updates       lets the iterations of a reversed loop add to one cell; `gathers` does so for stencils
custom        reverses a `rule`
degeneracy    equal singular values and eigenvalues, by running their `continuations` again
editing       copies and changes IR in place
mirrors       makes, fills and accesses arrays that have a cell for each of another's
"""

from plait.ir import Function
from plait.ir.operations import Gradient
from plait.passes.core.options import Report


def expand_gradients(function: Function, report: Report) -> Function:
    """A kernel without a gradient does not wait for these modules to load."""
    if not function.body.find(Gradient):
        return function
    from plait.passes.derivatives.transform import differentiate

    return differentiate(function, report)
