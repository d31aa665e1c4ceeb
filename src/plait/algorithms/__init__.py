"""NumPy's functions for arrays of any size, written in the language. Kernels inline them, and the library shares them.

They are given arrays and views, which are indexed from 0. A `raise` that is sure to be reached refuses the kernel.
"""
