"""The library: kernels written in the language, for arrays and fields of any layout."""
