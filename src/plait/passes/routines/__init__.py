"""Functions that generated code calls, written with the builder so that any target can compile them.

building                              makes a routine, and calls it
folds, sorting                        the even-odd order of a reduction, and the counting sort of a scatter's log
activation, listing, release          the changes to a sparse tree, whose oracle is `plait.storage.nodes`
header, trees                         a tree as routines see it, and as the passes do
"""
