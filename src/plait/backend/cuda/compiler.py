"""From the front end's IR to PTX and the host's object file. A hit in the cache never imports this."""

from plait.backend.cpu.compiler import Listing, compile_lowered, message_of, room_to_recurse
from plait.backend.cpu.targets import host
from plait.backend.cuda.emit import emit, entry_name
from plait.backend.cuda.workspace import Compiled, Needs
from plait.backend.llvm import generator
from plait.backend.llvm.generator import Processor
from plait.ir import Function
from plait.ir.operations import Print
from plait.passes.core.options import Report
from plait.passes.gpu.heap import HeapRequest
from plait.passes.gpu.outline import Launch
from plait.passes.gpu.pipeline import lower

_ERROR_LOG, _PRINT_LOG = 2**20, 2**26


def listing(function: Function, target: Processor) -> Listing:
    report = Report()
    with room_to_recurse():
        text = emit(lower(function, report).kernels, target, fastmath=function.fastmath).text
    return Listing(text, generator.assemble(text, target), str(report))


def compile_anew(function: Function, target: Processor) -> Compiled:
    with room_to_recurse():
        lowered = lower(function, Report())
        device = emit(lowered.kernels, target, fastmath=function.fastmath)
        code = compile_lowered(lowered.host, host())
    launches: list[tuple[int, object]] = list(enumerate(message.compose for message in code.messages))
    entries = {site: entry_name(launch.kernel) for site, launch in launches if isinstance(launch, Launch)}
    on_heap = {site: request.name for site, request in launches if isinstance(request, HeapRequest)}
    prints = frozenset(site for site, op in enumerate(device.sites) if isinstance(op, Print))
    needs = Needs(lowered.scratch_bytes, lowered.mailbox_bytes, _PRINT_LOG if prints else _ERROR_LOG, lowered.has_heap)
    ptx = generator.assemble(device.text, target)
    return Compiled(code, entries, ptx, tuple(map(message_of, device.sites)), needs, on_heap)
