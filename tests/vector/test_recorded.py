"""The answers of Clang and MLIR, eagerly and through the IR."""

import pytest

from tests.vector.recorded import memory_cases, value_cases
from tests.vector.support import assert_same, traced

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("case", list(value_cases()), ids=lambda case: case.name)
def test_value(case):
    assert_same(case.function(*case.operands), case.result)
    assert_same(traced(case.function, *case.operands), case.result)


@pytest.mark.parametrize("case", memory_cases(), ids=lambda case: case.name)
def test_memory(case):
    memory = [] if case.memory is None else [case.memory.copy()]
    result = case.function(*memory, *case.operands)
    assert_same(memory[0] if result is None else result, case.result)
