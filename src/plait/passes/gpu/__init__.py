"""The passes for a GPU: cut a kernel into host code and grids of threads. `pipeline` lists them."""
