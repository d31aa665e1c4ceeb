"""The CUDA back end: PTX for each grid, and host code, compiled for the CPU, that launches them."""

from plait.backend.cuda.program import Program, inspect_function
