"""Reading text: what it means, where it is wrong, and that nothing but LayoutError comes of any text."""

import random
import time
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait import LayoutError
from plait import layout as pl
from plait.layout import Layout, Swizzle, draw, evaluate, explain
from plait.layout._vocabulary import CONSTRUCTORS, OPERATIONS
from tests.layout.oracle import cases, random_layout, random_packing, read

ROWS = read("(4,8):(8,1)")
SWIZZLED = Layout((8, 64), (64, 1), swizzle=Swizzle(3, 3, 3))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(6,2):(8,2) o (4,3):(3,1)", read("((2,2),3):((24,2),8)")),
        ("(6,2):(8,2) \N{RING OPERATOR} 4:3 o 2:2", read("2:2")),
        ("(3,6,2,8) / 3", (1, 6, 2, 8)),
        ("(6,2):(8,2) / 3 % 2", read("(2,1):(24,2)")),
        ("((6,2) // 3) % 2", (2, 1)),
        ("(4,8):(8,1) o (2,4)", read("(2,4):(8,1)")),
        ("(4,8):(8,1) o <2:2, _>", read("(2,8):(16,1)")),
        ("(4,8):(8,1) o [2:2]", read("(2):(16)")),
        ("(4,8):(8,1) o (2:2)", read("2:16")),
        ("(4,8):(8,1)(1, 2)", 10),
        ("((4,8):(8,1))(_, 2)", Layout((4,), (8,), offset=2)),
        ("(4,8):(8,1)[1].size", 8),
        ("size<1>(row_major((4, 8)))", 8),
        ("group<0,2>(Layout<Shape<_2,_3,_4>>{})", read("((2,3),4):((1,2),6)")),
        ("(2**20, 4*8 + 1, 0x10)", (2**20, 33, 16)),
        ("mma_atom('SM80_8x8x4_F64F64F64F64_TN').shape", (8, 8, 4)),
        ("SM80_8x8x4_F64F64F64F64_TN.c.size", 64),
        ("bank_conflicts(32:2, itemsize=4)", 2),
        ("Sw<3,3,3> o 8 o 4:1", Layout(4, offset=8, swizzle=Swizzle(3, 3, 3))),
        ("counting_iter(42) o (_4,_8):(_8,_1)", Layout((4, 8), (8, 1), offset=42)),
        ("auto tile = make_layout(make_shape(Int<4>{}, 8), GenRowMajor{});  // rows\n", ROWS),
        ("using Tile = Layout<Shape <_4, _8>,\n                    Stride<_8, _1>>;", ROWS),
        ("```cpp\nLayout<Shape<_4,_8>,Stride<_8,_1>>{}\n```", ROWS),
        ("cute.make_ordered_layout((4, 8), order=(1, 0))", ROWS),
        ("pt.Layout([4, 8], stride=[8, 1])", ROWS),
        ("cute::Layout<cute::tuple<cute::constant<int, 4>, cute::C<8ul> >, cute::tuple<cute::_8, cute::_1> >", ROWS),
        ("const cute::Layout<cute::tuple<cute::C<4>, cute::C<8> >, cute::tuple<cute::C<8>, cute::C<1> > >&", ROWS),
        ("gmem_ptr[32b]((nil)) o (_4,_8):(_8,_1):\n  0.00e+00  1.00e+00\n -2.00e+00  nan\n", ROWS),
        ("raw_ptr(0x00007f3a: f32, gmem, align<4>) o (4,8):(8,1)", ROWS),
        ("Sw<3,4,3> o smem_ptr[32b](unset) o (8,32):(32,1)", Layout((8, 32), (32, 1), swizzle=Swizzle(3, 2, 3))),
        ('!cute.memref<bf16, smem, align<1024>, S<3,4,3>, "(8,64):(64,1)">', SWIZZLED),
        ('!cute.composed_layout<"S<3,3,3> o 0 o (8,64):(64,1)">', SWIZZLED),
        ("ComposedLayout<Swizzle<3,4,3>, smem_ptr_flag_bits<16>, Layout<Shape<_8,_64>,Stride<_64,_1>>>", SWIZZLED),
    ],
)
def test_meaning(text, value):
    assert evaluate(text) == value


def test_every_function_of_the_package_has_its_name_in_text():
    assert set(pl.__all__) - {*OPERATIONS, *CONSTRUCTORS} == {"evaluate", "explain"}


@pytest.mark.parametrize(
    ("text", "marked", "cause"),
    [
        ("(4,8:(1,4)", "(", "unclosed bracket"),
        ("(4,8]:(1,4)", "]", "the bracket in column 1"),
        ("(4,8):(1,4))", ")", "end of the text"),
        ("(4,8)(1,4)", "(", "an operator"),
        ("(4,8):(1,4) 12", "12", "an operator"),
        ("8:1 o (4,8):(1)", "(4,8):(1)", "differ in structure"),
        ("(4,8):(1,4.5)", ".", "expected ','"),
        ("(M,8):(1,4)", "M", "no variables"),
        ("N:1 o 4:2", "N", "no variables"),
        ("8:_", "8:_", "not None"),
        ("logical_devide(8:1, 2)", "logical_devide", "did you mean logical_divide"),
        ("logical_divide(8:1)", "logical_divide(8:1)", r"logical_divide\(layout, tiler\): missing"),
        ("8:1 / 2:1", "2:1", "use logical_divide"),
        ("8 o 4:2", "8", "write 8:1"),
        ("(8:1).__class__", "_", "expected an operator"),
        ("(8:1).parse", "(8:1).parse", "no attribute"),
        ("__import__('os')", "_", "expected an operator"),
        ("ArithTuple(0,0) o (4,8):(1,4)", "ArithTuple(0,0)", "coordinate strides"),
        ("\t(4,\n  $)", "$", "line 2, column 3"),
        ("(" + "1," * 100 + "$" + ",1" * 100 + ")", "$", "column 202"),
    ],
)
def test_the_caret_marks_the_cause(text, marked, cause):
    with pytest.raises(LayoutError, match=cause) as error:
        evaluate(text)
    *_, line, carets = str(error.value).splitlines()
    assert line[carets.index("^") : len(carets)] == marked
    assert len(line) < 140


def test_parse_wants_a_layout():
    with pytest.raises(LayoutError, match="must be a layout, not the Swizzle"):
        Layout.parse("Sw<3,3,3>")
    with pytest.raises(LayoutError, match="expected text"):
        Layout.parse(b"4:1")


@pytest.mark.parametrize(
    "text",
    [
        "1" * 10**7,
        "9" * 5000,
        "(" * 30_000,
        "(" * 65 + "1" + ")" * 65,
        "coalesce(" * 1000 + "4:1" + ")" * 1000,
        "4:1" + " o 4:1" * 5000,
        "4:1" + "[0]" * 5000,
        "4:1" + ".a" * 5000,
        "(" + "1," * 30_000 + ")",
        "(" + "2," * 300 + ")",
        "(" + "2**255," * 100 + ")",
        "(" + "coalesce(4:1)," * 100 + ")",
        "9**9**9",
        "2**99999999",
    ],
    ids=lambda text: text[:16],
)
def test_too_much_is_refused_quickly(text):
    start = time.process_time()
    with pytest.raises(LayoutError, match=r"limit|exponent|operator") as error:
        evaluate(text)
    assert time.process_time() - start < 0.5
    assert len(str(error.value)) < 400


@pytest.mark.parametrize("filler", [" ", "\n", "a", "a.", "0 ", "`", "\n0", "raw_ptr("])
def test_long_runs_cost_no_more_than_their_length(filler):
    start = time.process_time()
    for text in (f"4:1{filler * (60_000 // len(filler))}$", f"{filler * (60_000 // len(filler))}$"):
        with pytest.raises(LayoutError):
            evaluate(text)
    assert time.process_time() - start < 0.5


def survive(text):
    """Whether `text` has a value. Anything but a LayoutError fails the test."""
    try:
        explanation = explain(text)
    except LayoutError:
        return False
    with suppress(LayoutError):
        drawing = draw(explanation)
        assert str(drawing)
        assert ElementTree.fromstring(drawing.svg).tag.endswith("svg")
    with suppress(LayoutError):
        assert evaluate(text) is not NotImplemented
        return True
    return False


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text() | st.text("()<>[]{},:_-o/%+*=.'\"`?@ \n0123"))
def test_any_text(text):
    with suppress(LayoutError):
        assert isinstance(Layout.parse(text), Layout)


def mutated(rng, texts):
    text = rng.choice(texts)
    for _ in range(rng.randint(1, 3)):
        donor, cut = rng.choice(texts), rng.randint(0, len(text))
        start = rng.randint(0, len(donor))
        text = text[:cut] + donor[start : start + rng.choice([0, 1, 1, 4, 20])] + text[cut + rng.choice([0, 1, 1, 5]) :]
    return text


def expression(rng, depth=2):
    """Well-formed text whose arguments are of any kind."""
    odd = ["()", "():()", "0:1", "(0,3):(1,0)", "_", "LayoutRight", "Sw<1,1,2>", "SM80_8x8x4_F64F64F64F64_TN", "2**70"]
    match rng.randrange(12 if depth else 7):
        case 0:
            return str(rng.randint(-1, 6))
        case 1:
            return rng.choice(odd)
        case 2:
            return (
                f"({rng.choice(['3 + ', '-2 + ', 'Sw<1,1,2> o ', 'Sw<2,0,-2> o 4 o '])}{random_packing(rng, limit=16)})"
            )
        case 3:
            return str(random_layout(rng, limit=16).shape)
        case 4 | 5 | 6:
            return str(rng.choice([random_layout, random_packing])(rng, limit=16))
        case 7:
            form = rng.choice(["({} o {})", "({} / {})", "({} % {})", "({} + {})", "{}({})", "{}[{}]", "({}, {})"])
            return form.format(expression(rng, depth - 1), expression(rng, depth - 1))
    arguments = [expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 4]))]
    name = rng.choice([*OPERATIONS] if rng.random() < 0.9 else [*CONSTRUCTORS])
    if name in ("bank_conflicts", "coalescing", "find_swizzle", "draw"):
        arguments.append(rng.choice(["itemsize=4", "itemsize=4", "tv=(8,8)", f"tv={expression(rng, 0)}"]))
    return f"{name}({', '.join(arguments)})"


def test_damaged_pastes():
    rng, texts = random.Random(0), [case["text"] for case in cases("pasted_layouts")]
    outcomes = []
    for text in (mutated(rng, texts) for _ in range(3000)):
        with suppress(LayoutError):
            outcomes.append(Layout.parse(text))
    assert 50 < len(outcomes) < 1000


def test_arguments_of_every_kind():
    rng = random.Random(0)
    assert 500 < sum(survive(expression(rng)) for _ in range(1500)) < 1400
