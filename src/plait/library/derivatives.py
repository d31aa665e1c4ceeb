"""`pt.grad` and its relatives, as Python calls them. Each call is one kernel, into which the function is inlined."""

import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._language import Inlined, positions_in
from plait.algorithms import derivatives
from plait.errors import CompileValueError
from plait.frontend import capture, remember
from plait.library.copies import copy
from plait.library.slopes import Slopes
from plait.ops import kind
from plait.runtime import Kernel
from plait.runtime.frozen import FrozenCall, copies_for
from plait.runtime.inspection import Inspection
from plait.storage import Field, asfield, empty
from plait.storage.interop import is_on_gpu, is_tensor
from plait.storage.made import zeros_like
from plait.storage.numbering import with_cells
from plait.storage.options import as_integer

_kernels: weakref.WeakKeyDictionary[types.CodeType, dict[Any, Kernel]] = weakref.WeakKeyDictionary()


def _kernel_for(f: Any, driver: Any) -> Kernel:
    """The same for all that share the function's code, so that `pt.grad(f)(x)` in a loop compiles once."""
    if not callable(f):
        raise TypeError(f"only a function can be differentiated, not {f!r}")
    fastmath = False
    while not isinstance(f, types.FunctionType):
        fastmath |= isinstance(f, Kernel) and f._fastmath
        f = f._function if isinstance(f, Inlined) else getattr(f, "__func__", None) or getattr(f, "func", driver)
    remember(f, capture(f))
    own = _kernels.setdefault(f.__code__, {})
    if (driver, fastmath) not in own:
        named = types.FunctionType(driver.__code__.replace(), driver.__globals__, f"{driver.__name__} of {f.__name__}")
        named.__annotations__ = driver.__annotations__
        own[driver, fastmath] = Kernel(named, fastmath)
    return own[driver, fastmath]


class Gradient(Inlined):
    def __init__(self, f: Callable[..., Any], argnums: Any, memory: Any, *, with_value: bool) -> None:
        self._kernel = _kernel_for(f, derivatives.backward)
        positions_in(argnums, 2**31)
        if memory is not None and (memory := as_integer(memory, "memory, a number of bytes,")) < 0:
            raise ValueError(f"memory={memory} is negative; give a number of bytes")
        self._f, self._argnums, self._with_value = f, argnums, with_value
        self._memory = None if memory is None else min(memory, 2**60)
        driver = derivatives.value_and_gradient if with_value else derivatives.gradient
        super().__init__(functools.partial(driver, f, argnums, self._memory))
        self.__name__ = f"{driver.__name__}_of_{getattr(f, '__name__', 'function')}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        operands, assemble = self._operands(args, kwargs)
        value, slopes = self._kernel(*operands), assemble(operands[0])
        gradient = slopes if isinstance(self._argnums, tuple | list) else slopes[0]
        return (value, gradient) if self._with_value else gradient

    def inspect(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Inspection:
        """As `Kernel.inspect`."""
        return self._kernel.inspect(*self._operands(args, kwargs)[0], target=target)

    def _operands(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], Callable[..., Any]]:
        positions = positions_in(self._argnums, len(args))
        slopes, args, assemble = _watched(args, positions, must_hold_floats=True)
        f, memory = (
            functools.partial(self._f, **kwargs) if kwargs else self._f,
            -1 if self._memory is None else self._memory,
        )
        return (slopes.outputs(), None, f, tuple(positions), memory, args), assemble

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Gradient, with_value=self._with_value), (self._f, self._argnums, self._memory)

    def __repr__(self) -> str:
        return f"<{'value and ' * self._with_value}gradient of {getattr(self._f, '__qualname__', self._f)}>"


class CustomRule(Inlined):
    def __init__(self, f: Callable[..., Any], backward: Callable[..., Any]) -> None:
        if not (callable(f) and callable(backward)):
            raise TypeError("custom_vjp takes two functions: f(*args), and backward(cotangent, *args)")
        functools.update_wrapper(self, f, updated=())
        super().__init__(functools.partial(derivatives.custom, f, backward))
        self._f = f

    def __call__(self, /, *args: Any) -> Any:
        return self._f(*args)


def _watched(
    args: Sequence[Any], positions: Sequence[int], *, must_hold_floats: bool
) -> tuple[Slopes, tuple[Any, ...], Callable[[Sequence[Any]], tuple[Any, ...]]]:
    """Also the arguments to pass, and what makes the gradients of the filled outputs."""
    slopes, given, parts = Slopes(), [*args], []
    for position in positions:
        count = len(slopes.makers)
        given[position], assemble = slopes.add(args[position])
        parts.append(assemble if len(slopes.makers) > count else lambda _: None)
        if must_hold_floats and len(slopes.makers) == count:
            what = getattr(args[position], "dtype", type(args[position]).__name__)
            raise TypeError(f"cannot differentiate by argument {position}, which is {what}; give real floats")

    def assembled(outputs: Sequence[Any]) -> tuple[Any, ...]:
        filled = iter(outputs)
        return tuple(assemble(filled) for assemble in parts)

    return slopes, tuple(given), assembled


def call(f: Callable[..., Any], args: Sequence[Any]) -> Any:
    """As a kernel."""
    return _kernel_for(f, derivatives.forward)(f, tuple(args))


def vjp(f: Callable[..., Any], args: Sequence[Any], positions: Sequence[int] | None = None) -> tuple[Any, Any]:
    """The pullback runs the function again, on copies of all that it used. It gives an entry for each position."""
    positions = range(len(args)) if positions is None else positions
    slopes, given, assemble = _watched(args, positions, must_hold_floats=False)
    forward, backward = _kernel_for(f, derivatives.forward), _kernel_for(f, derivatives.backward)
    earlier = copies_for(forward, f, given)
    result = forward(f, given)
    for field, twin in earlier.values():
        if field._type.sparse and not all(map(np.array_equal, field.active(), twin.active())):
            raise CompileValueError("cannot differentiate a function that changes which cells of a field are active")
    results = _floats_in(result, result)
    if not results:
        raise TypeError(f"pt.vjp needs a function that returns floats, not {type(result).__name__}")
    outputs, blanks = slopes.outputs(), tuple(_cotangent(leaf, None) for leaf, _ in results)
    if not outputs:
        return result, lambda cotangent: assemble(())
    frozen = FrozenCall(backward, (outputs, blanks, f, tuple(positions), -1, given), earlier, (*outputs, *blanks))
    form = _form(result)

    def pullback(cotangent: Any, /) -> tuple[Any, ...]:
        pairs = zip(blanks, _floats_in(form, cotangent), strict=True)
        outputs = slopes.outputs()
        frozen.run([*outputs, *(_cotangent(blank, own) for blank, (_, own) in pairs)])
        return assemble(outputs)

    originals = {id(new): old for new, old in zip(given, args, strict=True)}
    return _with_originals(result, originals), pullback


def _with_originals(result: Any, originals: dict[int, Any]) -> Any:
    """An argument that is returned is the caller's own object."""
    if type(result) in (tuple, list):
        return type(result)(_with_originals(item, originals) for item in result)
    return originals.get(id(result), result)


def _form(result: Any) -> Any:
    """Its nesting and its dtypes, without its arrays."""
    if isinstance(result, tuple | list):
        return [_form(item) for item in result]
    return None if result is None else np.zeros((), _dtype_of(result))


def _dtype_of(leaf: Any) -> Any:
    if not is_on_gpu(leaf) and (not hasattr(leaf, "dtype") or np.iscomplexobj(leaf)):
        raise TypeError(f"pt.vjp takes a function that returns real numbers, arrays or tuples of them, not {leaf!r}")
    return asfield(leaf).dtype if is_tensor(leaf) or is_on_gpu(leaf) else leaf.dtype


def _floats_in(result: Any, cotangent: Any) -> list[tuple[Any, Any]]:
    """Each leaf of a result that holds floats, with its part of a cotangent."""
    if not isinstance(result, tuple | list):
        return [(result, cotangent)] if result is not None and kind(_dtype_of(result)) == "f" else []
    if not isinstance(cotangent, tuple | list) or len(cotangent) != len(result):
        raise TypeError(f"the result has {len(result)} parts, so its cotangent must be a tuple of as many")
    return [pair for parts in zip(result, cotangent, strict=True) for pair in _floats_in(*parts)]


def _cotangent(like: Any, given: Any) -> Any:
    """In the one type that the kernel takes for a leaf of the result. None stands for zeros."""
    like = asfield(like) if is_on_gpu(like) else like
    cell = like.cell if isinstance(like, Field) else ()
    shape, dtype = (*like.shape, *cell), _dtype_of(like)
    if is_tensor(given) or is_on_gpu(given):
        given = asfield(given.detach() if is_tensor(given) else given)
    if (
        given is not None
        and (own := (*given.shape, *given.cell) if isinstance(given, Field) else np.shape(given)) != shape
    ):
        raise ValueError(f"a cotangent has the shape {own}, but its result has {shape}")
    if isinstance(like, Field) and like._type.sparse:
        cells = like.active()
        if given is not None and not isinstance(given, Field):
            given = asfield(np.asarray(given), cell=len(cell), origin=like.origin)
        return with_cells(
            like, cells, np.zeros((len(cells[0]), *cell), dtype) if given is None else given[cells].astype(dtype)
        )
    if isinstance(like, Field) and (gpu := like._store.gpu):
        result = zeros_like(empty(gpu, shape, dtype))
        if given is not None:
            copy(given if is_on_gpu(given) else asfield(np.array(given)).to(result.device), result)
        return result
    return np.zeros(shape, dtype) if given is None else np.array(given, dtype, order="C")
