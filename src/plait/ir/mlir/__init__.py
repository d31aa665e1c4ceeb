"""Print the front end's IR as MLIR in the func, scf, cf, arith, math, memref and vector dialects."""

from plait.ir.mlir.functions import to_mlir
