"""What kernels can call beyond `plait.vector`: NumPy's other arithmetic, small linear algebra and random numbers.

All of it is plain Python over the primitives: run on arrays it is the reference, and traced it is the lowering.
"""
