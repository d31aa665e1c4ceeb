"""Compute the constants of Plait's math functions, and write them to src/plait/vector/_coefficients.py.

Run `python tools/coefficients.py`. Each polynomial gets the fewest terms that meet its tolerance.
"""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import mpmath as mp
from mpmath import mpf

OUTPUT = Path(__file__).parent.parent / "src/plait/vector/_coefficients.py"
PRECISIONS = {32: 24, 64: 53}
POINTS = 200
REWEIGHTINGS = 12


@dataclass(frozen=True)
class Fit:
    """A polynomial P such that `known(x) + factor(x) * P(x)` is `target(x)` to a relative error."""

    name: str
    formula: str
    interval: tuple[mpf, mpf]
    target: Callable[[mpf], mpf]
    known: Callable[[mpf], mpf]
    factor: Callable[[mpf], mpf]
    tolerance: float = 0.2
    """In units of 2 ** -precision."""


def fits(width: int) -> Iterator[Fit]:
    def odd(name: str, function: Callable[[mpf], mpf], limit: mpf, tolerance: float = 0.2) -> Fit:
        formula = f"{name.lower()}(x) = x + x^3 P(x^2) for |x| <= {mp.nstr(limit, 3)}"
        return Fit(name, formula, (0, limit**2), lambda z: function(mp.sqrt(z)) / mp.sqrt(z), one, same, tolerance)

    def one(x: mpf) -> mpf:
        return mpf(1)

    def same(x: mpf) -> mpf:
        return x

    def square(x: mpf) -> mpf:
        return x * x

    def scaled_erfc(q: mpf) -> mpf:
        x = 3 * (1 + q) / (1 - q)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    # The intervals reach a little further than exact range reduction would.
    half_ln2, eighth_turn, root2 = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.005, mp.sqrt(2)
    largest_log, erfc_end = (104, 10.1) if width == 32 else (745, 27.3)

    yield Fit("EXP", "exp(x) = 1 + x + x^2 P(x)", (-half_ln2, half_ln2), mp.exp, lambda x: 1 + x, square)
    yield Fit("LOG", "log(1 + x) = x + x^2 P(x)", (1 / root2 - 1, root2 - 1), mp.log1p, same, square, 0.3)
    yield Fit(
        "ATANH",
        "2 atanh(x) = 2 x + 2/3 x^3 + x^5 P(x^2), closely enough to be multiplied by any exponent",
        (0, ((root2 - 1) / (root2 + 1)) ** 2),
        lambda z: 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z),
        lambda z: 2 + 2 * z / 3,
        square,
        0.1 / largest_log,
    )
    yield odd("SIN", mp.sin, eighth_turn)
    yield Fit(
        "COS",
        "cos(x) = 1 - x^2 / 2 + x^4 P(x^2)",
        (0, eighth_turn**2),
        lambda z: mp.cos(mp.sqrt(z)),
        lambda z: 1 - z / 2,
        square,
    )
    yield odd("ASIN", mp.asin, mpf(0.5))
    yield odd("ATAN", mp.atan, mpf(1))
    yield odd("SINH", mp.sinh, mpf(1))
    yield odd("TANH", mp.tanh, mpf(0.625))
    yield Fit("ERF", "erf(x) = x + x P(x^2) for |x| <= 1", (0, 1), lambda z: mp.erf(z**0.5) / z**0.5, one, one)
    yield Fit(
        "ERFC",
        "erfc(x) exp(x^2) (1 + 2 x) = 1 + P((x - 3) / (x + 3)) for x >= 0.5",
        (mpf(-2.5) / 3.5, mpf(erfc_end - 3) / (erfc_end + 3)),
        scaled_erfc,
        one,
        one,
    )


def rounded(value: mpf, precision: int) -> mpf:
    with mp.workprec(precision):
        return +value


def least_squares(samples: Sequence[tuple[mpf, mpf]], weights: Sequence[mpf], terms: int, precision: int) -> list[mpf]:
    """Coefficients, lowest first. Each is rounded in turn, and the higher ones make up for it."""
    moments, right = [mpf(0)] * (2 * terms - 1), [mpf(0)] * terms
    for (x, y), weight in zip(samples, weights, strict=True):
        for power in range(2 * terms - 1):
            moments[power] += weight
            if power < terms:
                right[power] += weight * y
            weight *= x
    rows = [[*moments[i : i + terms], right[i]] for i in range(terms)]
    for pivot in reversed(range(terms)):
        for i in range(pivot):
            ratio = rows[i][pivot] / rows[pivot][pivot]
            rows[i] = [a - ratio * b for a, b in zip(rows[i], rows[pivot], strict=True)]
    coefficients: list[mpf] = []
    for i, row in enumerate(rows):
        coefficients.append(rounded((row[-1] - mp.fdot(row[:i], coefficients)) / row[i], precision))
    return coefficients


def solve(fit: Fit, precision: int) -> list[mpf]:
    """Lawson's iteration: least squares, reweighted toward the largest errors, approaches the minimax polynomial."""
    low, high = map(mpf, fit.interval)
    nodes = [(low + high) / 2 + (high - low) / 2 * mp.cospi(mpf(2 * k + 1) / (2 * POINTS)) for k in range(POINTS)]
    samples = [(x, (fit.target(x) - fit.known(x)) / fit.factor(x)) for x in nodes]
    scales = [abs(fit.factor(x) / fit.target(x)) * 2**precision for x in nodes]
    for terms in count(2):
        weights = [scale**2 for scale in scales]
        for _ in range(REWEIGHTINGS):
            coefficients = least_squares(samples, weights, terms, precision)
            values = (mp.fdot(coefficients, [x**k for k in range(terms)]) - y for x, y in samples)
            errors = [abs(value) * scale for value, scale in zip(values, scales, strict=True)]
            if max(errors) <= fit.tolerance:
                return coefficients
            if max(errors) > 4 * fit.tolerance:
                break
            weights = [weight * error for weight, error in zip(weights, errors, strict=True)]
        if terms > precision:
            break
    raise ArithmeticError(f"no polynomial meets the tolerance of {fit.name}")


def split(value: mpf, pieces: int, precision: int) -> list[mpf]:
    """Floats that add up to the value, the largest first."""
    result: list[mpf] = []
    for _ in range(pieces):
        result.append(rounded(value - sum(result), precision))
    return result


def table(name: str, comment: str, rows: dict[int, list[mpf]]) -> str:
    lines = [f"# {comment}", f"{name} = {{"]
    for width, values in rows.items():
        digits = ", ".join(f"{float(value):.9g}" if width == 32 else repr(float(value)) for value in values)
        lines += textwrap.wrap(f"{width}: [{digits}],", 120, initial_indent=" " * 4, subsequent_indent=" " * 9)
    return "\n".join([*lines, "}"])


def main() -> None:
    mp.mp.prec = 400
    sections = ['"""The constants of the math functions, by width of float. Written by tools/coefficients.py."""']
    sections.append("# fmt: off")
    for name, comment, value, pieces in [
        ("LN2", "log(2)", mp.ln2, 2),
        ("LN10", "log(10)", mp.ln10, 2),
        ("LOG2_E", "1 / log(2)", 1 / mp.ln2, 2),
        ("LOG10_E", "1 / log(10)", 1 / mp.ln10, 2),
        ("THIRD", "1 / 3", mpf(1) / 3, 2),
        ("HALF_PI", "pi / 2", mp.pi / 2, 3),
    ]:
        rows = {width: split(value, pieces, precision) for width, precision in PRECISIONS.items()}
        sections.append(table(name, f"{comment}, as a sum", rows))
    for versions in zip(*map(fits, PRECISIONS), strict=True):
        rows = {width: solve(fit, PRECISIONS[width]) for width, fit in zip(PRECISIONS, versions, strict=True)}
        sections.append(table(versions[0].name, versions[0].formula, rows))
        print(versions[0].name, *(f"{len(row)} terms in float{width}" for width, row in rows.items()))
    with mp.workprec(1400):
        digits = f"{int(mp.ldexp(1 / (2 * mp.pi), 1280)):0320x}"
    lines = "".join(f'    "{line}"\n' for line in textwrap.wrap(digits, 80))
    sections.append(f"# The hexadecimal digits of 1 / (2 pi) after the point\nTURNS_PER_RADIAN = (\n{lines})")
    OUTPUT.write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
