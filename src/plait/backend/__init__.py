"""Lowered IR to machine code. The only users of llvmlite."""

GPU_TARGETS = {"sm_80": 80, "sm_90": 90, "sm_100": 100}
"""The GPUs that PTX can be made for, with their compute capabilities, from the oldest on."""
