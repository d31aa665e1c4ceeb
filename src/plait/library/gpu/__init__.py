"""The library for fields on a GPU. Its kernels are the plain loops; the compiler stages and reduces them."""
