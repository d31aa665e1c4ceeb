"""What becomes of parallel loops whose iterations meet in a cell. It is settled once, for all targets.

flow        where the values of a loop's body go
updates     which stores are `cell op v`, however they are spelled
proofs      which iterations are sure to depend on each other
classify    the pass: updates that may collide become scatters, and proven dependences are refused
doubts      the loops whose iterations depend on each other unless data keep them apart
overlaps    the same proofs for a call whose arguments share memory
"""

from plait.races.classify import Race, classify_accesses
from plait.races.doubts import guarded_by_data
from plait.races.overlaps import Arrangement, Overlaps, are_disjoint
