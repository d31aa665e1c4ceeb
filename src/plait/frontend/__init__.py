"""Python source to IR. The syntax tree is interpreted: a name holds a Python object or a value of the IR.

translation                        the entry point, which starts again whenever something must be pinned
source, definitions, liveness      a function's text, its tree, and what is known from the tree alone
inputs, guards, decisions          the objects from outside, and what is assumed of them
statements, expressions, ...       syntax; with assignment, branching, loops, parallel, calls and attributes
values, promotion, conversion      what a name holds, and the type rules. Nothing from here on knows syntax
arithmetic, comparisons, powers    operators on numbers and vectors
integers, overflow                 Python's integers, and the checks that keep them exact
lanes                              the elements of vectors
views, places, slices              the elements of fields and arrays: views of them, and the subscripts that make those
aliasing                           the names that share one local array
shapes, homes                      broadcasting, and whether an array is in registers or in memory
arrays, ufuncs, selections         whole-array statements: by element, reduced, and through masks and index arrays
strides, products, complexes       reshapes, `@`, and complex numbers as pairs
lists, growing, ownership          the methods of lists, those in memory, and the rule that one has one name
returning                          what a kernel gives back
walks, array_loops                 Python's iteration over arrays, and which loops go over coordinates instead
records, objects, generators       structured dtypes, the objects that a kernel makes, and functions that `yield`
overloads                          the operators that a named tuple or such an object defines
merging, settling                  values that meet after a branch, or round a loop
reductions                         variables that meet across the iterations of a parallel loop
builtins, signatures               the table of the functions that a kernel may call, and their parameters
emitter                            the builder that all of them append to
"""

from plait._language import (
    Const,
    Inlined,
    atomic_add,
    atomic_cas,
    atomic_max,
    atomic_min,
    const_parameters,
    grid,
    prange,
)
from plait.frontend.guards import ARGUMENTS, FUNCTION, Guard, Path, Step, bits
from plait.frontend.inputs import History
from plait.frontend.source import Source, capture, remember
from plait.frontend.translation import Operands, Translation, translate
