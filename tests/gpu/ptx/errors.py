"""What the emulator refuses."""


class PtxError(Exception):
    """Names the line of PTX and, in a running kernel, the thread."""


class Fault(Exception):
    """Raised where the line is not known. `lane` is the thread's position in its batch."""

    def __init__(self, message, lane=None):
        super().__init__(message)
        self.lane = lane
