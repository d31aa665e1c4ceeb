"""Typed SSA with regions: the nodes, the table of operations, a builder, and the reference interpreter."""

from plait.ir.builder import Builder, types_of
from plait.ir.faults import Fault, Outgrown, report
from plait.ir.interpreter import interpret
from plait.ir.nodes import Buffer, FieldParam, Function, Op, Region, Site, Stage, Type, Value
