"""Reads an item of `--args`: a place, a number, an expression, or scratch."""

import ast
from collections.abc import Callable

import numpy as np

from mneme._support.dtypes import DType, dtype_named, numpy_type
from mneme.binary.signature.model import POINTER_SIZE
from mneme.model.config import parse_expression
from mneme.model.operands import Computed, Constant, Scratch
from mneme.planning.expressions import Names, formula_of, is_float, naming_faults
from mneme.planning.values import RecordedValues, Value, literal
from mneme.replacement.formula import AS_LAUNCHED, COMPONENTS, Formula, is_constant, value_of
from mneme.replacement.model import MOST_SCRATCH

#: It stands for the address of scratch, which is aligned at least so.
_SCRATCH_ADDRESS = (256).to_bytes(POINTER_SIZE, "little")


def _number(text: str, formula: Formula, recorded: RecordedValues) -> Value:
    dtype = DType.F64 if is_float(formula) else DType.I64
    data = np.array(value_of(formula, *recorded.launched), numpy_type(dtype)).tobytes()
    operand = Constant(data) if is_constant(formula) else Computed(formula, dtype)
    return Value(text, operand, data, dtype=dtype)


def _scratch(text: str, call: ast.Call, names: Names, recorded: RecordedValues) -> Value:
    """A second argument is the type of its elements, which only Triton and Python need."""
    name = ast.unparse(call.func)
    if not 1 <= len(call.args) <= 2 or call.keywords:
        raise ValueError(f"{name} takes a number of bytes, and then perhaps a type")
    formula = formula_of(call.args[0], names)
    if not 0 <= (size := value_of(formula, *recorded.launched)) <= MOST_SCRATCH or size % 1:
        raise ValueError(f"{size:,} is no number of bytes")
    element = dtype_named(ast.unparse(call.args[1])) if call.args[1:] else DType.U8
    scratch = Scratch(formula, name == "zeros")
    return Value(text, scratch, _SCRATCH_ADDRESS, "void*", is_pointer=True, element=element)


def given_value(
    text: str, size: int, recorded: RecordedValues, names: Callable[[], Names]
) -> Value | None:
    """`size` is that of its parameter, if known. `names` gives the variant's macros.

    None for a single name that means nothing. Raises UnfitError.
    """
    if found := recorded.find(text, size) or literal(text):
        return found
    known = {**names(), **recorded.formulas(), **dict(zip(COMPONENTS, AS_LAUNCHED, strict=True))}
    if all(each.isalnum() or each in "_.[]:" for each in text) and text not in known:
        return None
    with naming_faults("--args", text):
        match node := parse_expression(text):
            case ast.Call(ast.Name("scratch" | "zeros")):
                return _scratch(text, node, known, recorded)
        return _number(text, formula_of(node, known), recorded)
