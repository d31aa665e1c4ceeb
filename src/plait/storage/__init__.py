"""Fields and trees, in the memory of the CPU or a GPU. The compiler sees a field as a `FieldType` and a few words."""

from plait.storage.checkpoints import _unpickle
from plait.storage.constructors import asfield, borrowed, field
from plait.storage.dtypes import as_cell_dtype, as_dtype, is_bfloat16, is_supported
from plait.storage.fields import Field, out_of_bounds
from plait.storage.fieldtype import COORDINATE_LIMIT, SHORT, Boundary, Digit, FieldType, Gate, Header, Stage, Word
from plait.storage.gpu import Gpu, find_gpu
from plait.storage.gpu.views import View, empty, restrided
from plait.storage.indexing import list_is_full
from plait.storage.overlap import byte_strides, may_overlap, may_share_bytes, memory_of, span
from plait.storage.records import RecordField
from plait.storage.tensors import glance, is_tensor_type, note_write
from plait.storage.trees import Tree, root
