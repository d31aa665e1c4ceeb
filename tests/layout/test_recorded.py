"""The answers recorded from CuTe and CUTLASS."""

import pytest

from plait import LayoutError
from plait import layout as pl
from plait.layout import Layout, Swizzle
from tests.layout.oracle import cases, essence, read, table

OTHERS = {
    "eval": lambda layout, coordinate: layout(coordinate),
    "size": lambda layout: layout.size,
    "cosize": lambda layout: layout.cosize,
    "swizzle": lambda bits, base, shift, offset: Swizzle(bits, base, shift)(offset),
}
NAMED = {
    "TensorNHWC": pl.nhwc,
    "TensorNCHW": pl.nchw,
    "TensorNDHWC": pl.ndhwc,
    "TensorNCxHWx": pl.ncxhwx,
    "TensorCxRSKx": pl.cxrskx,
    "RowMajor": pl.row_major,
    "ColumnMajor": pl.column_major,
    "RowMajorInterleaved": pl.row_major_interleaved,
    "ColumnMajorInterleaved": pl.column_major_interleaved,
    "PitchLinear": pl.pitch_linear,
}


def by_op(name):
    groups = {}
    for case in cases(name):
        groups.setdefault(case["op"], []).append(case)
    return pytest.mark.parametrize("group", groups.values(), ids=groups.keys())


def run(case):
    return (OTHERS.get(case["op"]) or getattr(pl, case["op"]))(*read(case["args"]))


def undoes(inverse, layout):
    return all(layout(inverse(offset)) == offset for offset in table(layout))


@by_op("cute_cases")
def test_cute_results(group):
    for case in group:
        if case["op"] == "left_inverse":
            assert undoes(run(case), read(case["args"][0])), case
        else:
            assert essence(run(case)) == essence(read(case["result"])), case


@by_op("cute_cases")
def test_cute_results_from_text_and_explained(group):
    for case in group:
        args = [f"[{','.join(map(str, arg))}]" if isinstance(arg, list) else str(arg) for arg in case["args"]]
        spellings = {"eval": "{}({})", "swizzle": "Swizzle({},{},{})({})"}
        text = spellings[case["op"]].format(*args) if case["op"] in spellings else f"{case['op']}({', '.join(args)})"
        explanation = pl.explain(text)
        assert explanation.result == run(case), text
        assert len(explanation.steps) > 1, text


@by_op("cute_traps")
def test_traps(group):
    for case in group:
        if case["exists"] is None:
            with pytest.raises(LayoutError, match="Try"):
                run(case)
        elif case["op"] == "left_inverse":
            assert undoes(run(case), read(case["args"][0])), case
        else:
            result, right = run(case), read(case["exists"])
            assert [table(mode) for mode in result] == [table(mode) for mode in right], case


def test_shape_div_and_mod():
    for case in cases("shape_div_mod"):
        function = pl.shape_div if case["op"] == "div" else pl.shape_mod
        if case["result"] is None:
            with pytest.raises(LayoutError, match="In mode"):
                function(read(case["shape"]), case["n"])
        else:
            assert function(read(case["shape"]), case["n"]) == read(case["result"]), case


def test_named_layouts():
    for case in cases("cutlass_named"):
        layout = NAMED[case["layout"]](case["extent"], *filter(None, [case["interleave"]]))
        assert layout(*case["coord"]) == case.get("right_offset", case["offset"]), case
        assert layout.cosize == case.get("right_capacity", case["capacity"]), case
        assert "trap" in case or layout == read(case["cute"]), case


def test_mma_atoms():
    for case in cases("mma_atoms"):
        atom = pl.mma_atom(case["atom"])
        assert atom.shape == tuple(case["shape_mnk"])
        assert getattr(atom, case["operand"].lower()) == read(case["layout"]), case


def test_an_unknown_atom_suggests_the_nearest():
    with pytest.raises(LayoutError, match="Did you mean SM80_16x8x16_F32F16F16F32_TN"):
        pl.mma_atom("SM80_16x8x16_F32F16F16F32")


@pytest.mark.parametrize("case", cases("pasted_layouts"), ids=lambda case: ascii(case["text"][:40]))
def test_pasted_layouts(case):
    if "refuse" in case:
        with pytest.raises(LayoutError) as refusal:
            Layout.parse(case["text"])
        assert all(word in str(refusal.value) for word in case["refuse"].split(",")[0].split())
    else:
        plain, swizzle = read(case["layout"]), Swizzle(*case["swizzle"]) if "swizzle" in case else None
        assert Layout.parse(case["text"]) == Layout(plain.shape, plain.stride, swizzle=swizzle)
