"""`@pt.kernel`: find or make the specialisation that fits a call, and launch it."""

import contextlib
import functools
import inspect
import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

from plait._clock import COMPILING
from plait._floatmode import default_float_mode
from plait.frontend import History, Inlined, Operands, capture, remember, translate
from plait.ir import Fault, Outgrown
from plait.races import Arrangement
from plait.runtime import targets, transport, watching
from plait.runtime.inspection import Inspection
from plait.runtime.specialisation import Specialisation, user_error
from plait.storage.system import room_to_compile

if TYPE_CHECKING:
    from plait.runtime.guard_programs import CallShape
    from plait.runtime.launcher import GuardProgram

_Call: TypeAlias = tuple[Any, ...]
"""A kind of call: its specialisation, and what else a guard program takes for granted."""

_UNTIMED = contextlib.nullcontext()

_KEPT = 256
"""A kernel forgets its least recently compiled specialisations beyond this many."""


class Kernel(Inlined):
    """A Python function that is compiled, at its first call, for the dtypes and layouts of its arguments."""

    # A slot and not a method, so that a warm call reaches the launcher without a Python frame.
    __slots__ = ("__call__",)
    __call__: Callable[..., Any]

    def __init__(self, function: types.FunctionType, fastmath: bool) -> None:
        functools.update_wrapper(self, function)
        super().__init__(function)
        self._fastmath = fastmath
        remember(function, capture(function))
        self._bind = _binder(function)
        self._history = History()
        self._specialisations: tuple[Specialisation, ...] = ()
        self._programs: dict[_Call, GuardProgram | None] = {}
        """For each kind of call that has been made twice, its guard program, if it can have one."""
        self._seen: set[_Call] = set()
        self.__call__ = self._call

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The way of every call that no guard program fits."""
        __tracebackhide__ = True
        try:
            with default_float_mode(), watching.timing(self._function) if watching.profiles else _UNTIMED:
                mode = watching.mode_of(self._function)
                specialisation, (fields, values) = self._specialise(arguments := self._bind(*args, **kwargs), mode)
                arrangement = specialisation.translation.overlaps.check(fields, values)
                is_doubtful = mode.is_debugged and (specialisation.may_race or arrangement)
                target = targets.INTERPRETER if is_doubtful else targets.current()
                run = specialisation.runners.get(target) or runner_for(specialisation, target)
                if target != targets.INTERPRETER and not watching.is_watching():
                    self._note(specialisation, target, (len(args), tuple(kwargs)), (fields, values), arrangement)
                result = specialisation.launch(run, fields, values, self._function, arguments)
                for gpu in {field._store.gpu for field in fields} if watching.profiles else ():
                    if gpu:
                        gpu.synchronize()
                return result
        except Fault as fault:
            error = user_error(fault)
        if isinstance(error, Outgrown):
            return self._retry(specialisation, *args, **kwargs)
        try:
            raise error from None
        finally:
            del error  # or its traceback would keep the arguments alive in a cycle

    def _retry(self, outgrown: Specialisation, /, *args: Any, **kwargs: Any) -> Any:
        """Replace a specialisation whose premise has failed by one that suits these arguments too."""
        self._forget(outgrown)
        return self._call(*args, **kwargs)

    def _forget(self, outgrown: Specialisation) -> None:
        with targets.compiling:
            self._specialisations = tuple(other for other in self._specialisations if other is not outgrown)
        self._leave_launcher()

    def _leave_launcher(self) -> None:
        """Until a kind of call comes again."""
        with targets.compiling:
            self._programs, self.__call__ = {}, self._call

    @default_float_mode()
    def inspect(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Inspection:
        """Compile for these arguments without running. The result has the strings `mlir`, `llvm`, `asm` and `report`.

        `target` takes the values of PLAIT_TARGET, and the names of other machines such as "aarch64" and "sm_90".
        """
        try:
            specialisation, _ = self._specialise(self._bind(*args, **kwargs), watching.Mode())
        except Fault as fault:
            raise user_error(fault) from None
        with targets.compiling, room_to_compile():
            return Inspection(specialisation.translation.function, target)

    def _note(
        self,
        specialisation: Specialisation,
        target: str,
        shape: "CallShape",
        operands: Operands,
        arrangement: Arrangement | None,
    ) -> None:
        """Write a guard program for a kind of call when it comes again. One that never does should not pay."""
        trees = [id(field._nodes) for field in operands[0] if field._nodes is not None]
        identities = (*(id(field._type) for field in operands[0]), *map(sorted(trees).index, trees))
        call = specialisation, target, os.environ.get(targets.VARIABLE), shape, identities, arrangement
        if call in self._programs:
            return
        if call not in self._seen:
            if len(self._seen) >= _KEPT:
                self._seen.clear()
            self._seen.add(call)
            return
        with targets.compiling, contextlib.suppress(MemoryError), room_to_compile():  # the call can do without one
            from plait.runtime.guard_programs import guard_program
            from plait.runtime.launcher import launcher

            run = specialisation.runners[target]
            retry = functools.partial(self._retry, specialisation)
            translation = specialisation.translation
            program = guard_program(
                translation, run, self._function, self._bind, shape, operands, arrangement, target, retry
            )
            current = [each for each in self._programs.items() if each[0][0] in self._specialisations]
            self._programs = dict([(call, program), *current[: _KEPT - 1]])
            if program:
                self.__call__ = launcher([each for each in self._programs.values() if each], self._call)
                watching.kernels.add(self)

    def _specialise(self, arguments: tuple[Any, ...], mode: watching.Mode) -> tuple[Specialisation, Operands]:
        for specialisation in (known := self._specialisations):
            operands = specialisation.mode == mode and specialisation.match(self._function, arguments)
            if operands and specialisation.translation.overlaps.suit(operands[0]):
                return specialisation, operands
        with targets.compiling, room_to_compile(), COMPILING.running():
            if known is not self._specialisations:
                return self._specialise(arguments, mode)
            clock = watching.clock_of(self._function) if mode.is_timed else None
            fastmath = self._fastmath and not mode.is_debugged
            translation, operands = translate(
                self._function, arguments, self._history, fastmath, targets.registers, clock
            )
            specialisation = Specialisation(translation, mode)
            if mode.is_debugged:
                from plait.runtime import traps

                specialisation.may_race = traps.may_race(translation.function)
                traps.trap_nans(translation.function)
            self._specialisations = (specialisation, *known[: _KEPT - 1])
        return specialisation, operands

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> "BoundKernel": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Self | BoundKernel":
        return self if instance is None else BoundKernel(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if transport.is_importable(self):
            return str(self._function.__qualname__)
        return Kernel, (transport.Packed(self._function), self._fastmath)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self._function.__qualname__}>"


class BoundKernel(functools.partial[Any]):
    """A kernel that is a method, with its `self`."""

    def inspect(self, /, *args: Any, **kwargs: Any) -> Inspection:
        """As `Kernel.inspect`."""
        return self.func.inspect(*self.args, *args, **kwargs)  # type: ignore[attr-defined, no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return getattr(self.func, name)
        raise AttributeError(f"a kernel has no attribute {name!r}")

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__


def _binder(function: types.FunctionType) -> Callable[..., tuple[Any, ...]]:
    """A function with the same parameters that returns their values, so that Python itself binds and complains."""
    # A twin has neither annotations, which may fail to evaluate, nor the signature of a function that this one wraps.
    signature = inspect.signature(types.FunctionType(function.__code__, {}, closure=function.__closure__))
    bind = eval(f"lambda {str(signature)[1:-1]}: ({''.join(name + ', ' for name in signature.parameters)})", {})
    bind.__defaults__, bind.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    bind.__qualname__ = function.__qualname__
    return bind  # type: ignore[no-any-return]


def runner_for(specialisation: Specialisation, target: str = "") -> targets.Runner:
    """By default, for the current target."""
    target = target or targets.current()
    with targets.compiling, room_to_compile(), COMPILING.running():
        if target not in specialisation.runners:
            translation = specialisation.translation
            specialisation.runners[target] = targets.runner(translation.function, target, translation.writes)
        return specialisation.runners[target]


@overload
def kernel(function: Callable[..., Any], /, *, fastmath: bool = False) -> Kernel: ...
@overload
def kernel(*, fastmath: bool = False) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Any = None, /, *, fastmath: bool = False) -> Any:
    """Make a kernel of a function or a method: `@pt.kernel` or `@pt.kernel(fastmath=True)`.

    With `fastmath`, float arithmetic may be reassociated and fused, and subnormals flushed to zero. Its bits may then
    depend on the layout and the machine.
    """
    if fastmath not in (True, False):
        raise TypeError(f"fastmath must be True or False, not {fastmath!r}")
    if function is None:
        return functools.partial(kernel, fastmath=fastmath)
    if isinstance(function, Kernel):
        return Kernel(function._function, bool(fastmath))
    if isinstance(function, staticmethod | classmethod):
        return type(function)(kernel(function.__func__, fastmath=fastmath))
    if isinstance(function, types.MethodType):
        return BoundKernel(kernel(function.__func__, fastmath=fastmath), function.__self__)
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"pt.kernel takes a function that is written in Python, not {function!r}")
    return Kernel(function, bool(fastmath))
