"""OpenVDB's files, in the versions from 222 (OpenVDB 1.0) on.

stream      numbers and strings, one after another
metadata    a grid's metadata and its transform
packing     the kernels that take inactive values out of nodes, and put them back
values      the values of nodes, with their compression
grids       a grid as leaves and tiles, and the field that it becomes or comes from
reader, writer
"""

from plait.files.vdb.reader import read
from plait.files.vdb.writer import write
