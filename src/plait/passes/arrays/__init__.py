"""The passes for whole-array statements, and for the arrays that a function makes."""
