"""Reductions and scatters in an order that depends on neither the threads nor the lanes."""
