"""Lowered IR to machine code. The only users of llvmlite."""
