"""Run a printed function with MLIR's own tools, by adding a `main` that calls it and prints every bit."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from plait.ir.mlir.writer import type_text

OPT, RUNNER = shutil.which("mlir-opt-22"), shutil.which("mlir-runner-22")
needs_mlir = pytest.mark.skipif(not (OPT and RUNNER), reason="needs MLIR 22's tools, as in Debian's mlir-22-tools")

LOWERING = [
    "--convert-vector-to-scf=full-unroll",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-vector-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def _tool(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False, timeout=120)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}: {done.stderr[:3000]}")
    return done.stdout


def verify(text):
    """The module as mlir-opt prints it back."""
    return _tool([OPT], text)


def _dense(array):
    if array.dtype == bool:
        return f"dense<{str(array.tolist()).lower()}>"
    return f'dense<"0x{array.tobytes().hex()}">' if array.size else "dense<>"


def _print_bits(name, dtype):
    bits = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return f"""{name}.bits = arith.bitcast {name} : {type_text(dtype)} to {bits}
               vector.print {name}.bits : {bits}"""


def run(text, fields=(), values=(), results=()):
    """The function's results, which are like the arrays `results`, and then the contents of its fields."""
    name, parameters = re.search(r"func\.func @(\w+)\((.*?)\)(?: -> .*)? \{\n", text, re.DOTALL).groups()
    types = re.findall(r"^    %\S+: (memref<.*?>|vector<.*?>|i64)", parameters, re.MULTILINE)
    origins = {(int(k), int(axis)) for k, axis in re.findall(r"\.(\d+)\.origin(\d+): i64", parameters)}
    arrays = [field.to_numpy() for field in fields]
    globals_, before, after, args = [], [], [], []
    for k, array in enumerate(arrays):
        memref = type_text(array.dtype, array.shape).replace("vector", "memref")
        globals_.append(f"memref.global @data{k} : {memref} = {_dense(array)}")
        before.append(f"%data{k} = memref.get_global @data{k} : {memref}")
        before.append(f"%field{k} = memref.cast %data{k} : {memref} to {types[len(args)]}")
        args.append(f"%field{k}")
        for axis in sorted(axis for position, axis in origins if position == k):
            before.append(f"%origin{k}_{axis} = arith.constant {fields[k].origin[axis]} : i64")
            args.append(f"%origin{k}_{axis}")
        flat = f"memref<{array.size}x{type_text(array.dtype)}>"
        after.append(f"""
            %flat{k} = memref.reinterpret_cast %data{k} to offset: [0], sizes: [{array.size}], strides: [1]
                : {memref} to {flat}
            affine.for %i = 0 to {array.size} {{
                %element = memref.load %flat{k}[%i] : {flat}
                {_print_bits("%element", array.dtype)}
            }}""")
    for k, value in enumerate(map(np.asarray, values)):
        before.append(f"%value{k} = arith.constant {_dense(value)} : {type_text(value.dtype, value.shape)}")
        args.append(f"%value{k}")
    result_types = [type_text(result.dtype, result.shape) for result in results]
    call = f"func.call @{name}({', '.join(args)}) : ({', '.join(types)}) -> ({', '.join(result_types)})"
    before.append(f"%out:{len(results)} = {call}" if results else call)
    for k, result in enumerate(results):
        for n, position in enumerate(np.ndindex(result.shape)):
            element = f"vector.extract %out#{k}{list(position)} : {type_text(result.dtype)} from {result_types[k]}"
            before += [f"%out{k}_{n} = {element}", _print_bits(f"%out{k}_{n}", result.dtype)]
    module = "\n".join([text, *globals_, "func.func @main() {", *before, *after, "return", "}"])

    library = next((Path(RUNNER).resolve().parent.parent / "lib").glob("libmlir_c_runner_utils.*"))
    printed = _tool([RUNNER, "--entry-point-result=void", f"--shared-libs={library}"], _tool([OPT, *LOWERING], module))
    numbers = iter(map(int, printed.split()))
    return [
        np.array([next(numbers) % 2**64 for _ in range(like.size)], np.uint64)
        .astype(f"u{like.dtype.itemsize}")
        .view(like.dtype)
        .reshape(like.shape)
        for like in (*results, *arrays)
    ]
