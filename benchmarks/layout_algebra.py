"""Time composition and `logical_divide` against the tensor-layouts package: `python -m benchmarks.layout_algebra`.

Both get the same inputs, built beforehand: the cases recorded from CuTe that tensor-layouts also gets right. Every
result of Plait's is checked against the recorded one, and its time includes its checks that the result is right.
"""

import ast
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensor_layouts

from plait import layout

CASES = Path(__file__).parents[1] / "tests" / "data" / "cute_cases.jsonl"
PEERS = {"composition": tensor_layouts.compose, "logical_divide": tensor_layouts.logical_divide}
ROUNDS = 60


def build(value: Any, make: Callable[..., Any]) -> Any:
    """A layout or a by-mode tiler of the case file, made by either package."""
    if isinstance(value, list):
        return tuple(build(item, make) for item in value)
    if isinstance(value, int):
        return value
    return make(*(ast.literal_eval(part.replace(")", ",)")) for part in value.split(":")))


def same_offsets(result: Any, recorded: layout.Layout) -> bool:
    """Whether a result of either package is the recorded function."""
    return layout.coalesce(layout.Layout(result.shape, result.stride)) == layout.coalesce(recorded)


def inputs(operation: str, *, by_mode: bool) -> tuple[list[Any], list[Any]]:
    """The arguments for Plait and for the peer."""
    ours, theirs = [], []
    for case in map(json.loads, CASES.read_text(encoding="utf-8").splitlines()):
        if case["op"] != operation or isinstance(case["args"][1], list) != by_mode:
            continue
        recorded, arguments = build(case["result"], layout.Layout), build(case["args"], layout.Layout)
        if not same_offsets(getattr(layout, operation)(*arguments), recorded):
            raise AssertionError(f"wrong result for {case}")
        peer_arguments = build(case["args"], tensor_layouts.Layout)
        try:
            agrees = same_offsets(PEERS[operation](*peer_arguments), recorded)
        except ValueError:
            continue
        if agrees:
            ours.append(arguments)
            theirs.append(peer_arguments)
    return ours, theirs


def microseconds(function: Callable[..., Any], calls: Sequence[Any]) -> float:
    """The mean time of a call, over one pass."""
    start = time.perf_counter()
    for a, b in calls:
        function(a, b)
    return (time.perf_counter() - start) / len(calls) * 1e6


def main() -> None:
    """Print a row for each operation and kind of tiler, with the best of the rounds, which alternate."""
    print("| operation | tiler | cases | Plait, us | tensor-layouts, us | ratio |\n|---|---|---|---|---|---|")
    for operation, peer in PEERS.items():
        for by_mode in (False, True):
            ours, theirs = inputs(operation, by_mode=by_mode)
            rounds = [
                (microseconds(getattr(layout, operation), ours), microseconds(peer, theirs)) for _ in range(ROUNDS)
            ]
            plait, other = map(min, zip(*rounds, strict=True))
            kind = "by mode" if by_mode else "a layout"
            print(f"| {operation} | {kind} | {len(ours)} | {plait:.1f} | {other:.1f} | {other / plait:.1f}x |")


if __name__ == "__main__":
    main()
