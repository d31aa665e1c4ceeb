"""The exception types."""


class PlaitError(Exception):
    """The base of the errors that are Plait's own."""


class CompileError(PlaitError):
    """A kernel uses something that is outside the language."""


class LayoutError(PlaitError, ValueError):
    """A layout or tree cannot be built, or an operation on layouts has no result."""


class CompileValueError(CompileError, ValueError):
    """For what is both, such as shapes that are known not to agree before the kernel runs."""
