"""Python source to IR. The syntax tree is interpreted: a name holds a Python object or a value of the IR."""

from plait.frontend.diagnostics import report
from plait.frontend.guards import ARGUMENTS, FUNCTION, Guard, Path
from plait.frontend.inputs import History, tree_numbers
from plait.frontend.language import (
    Const,
    Inlined,
    atomic_add,
    atomic_cas,
    atomic_max,
    atomic_min,
    const_parameters,
    grid,
)
from plait.frontend.source import Source, capture, remember
from plait.frontend.translation import Operands, Translation, translate
