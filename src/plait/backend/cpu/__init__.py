"""The CPU back end: LLVM text, the JIT, the thread pool and the call."""

from plait.backend.cpu.pool import get_threads, set_threads
from plait.backend.cpu.program import Program, inspect_function, load
