"""Tells a Triton kernel from a function, and plans the trial of either."""

from mneme.variants.plan import Plan, Request
from mneme.variants.python.function_plan import plan_function
from mneme.variants.python.source import find_source
from mneme.variants.python.triton_plan import TritonPlanner
from mneme.variants.variant_file import VariantFile


def is_triton(file: VariantFile, recorded: str) -> bool:
    """`recorded` is the recorded kernel's name. Raises CompileError and UnfitError."""
    return not file.function and find_source(file, recorded).is_triton


def plan_python(request: Request, file: VariantFile) -> Plan:
    """Raises as `Candidates.plan` does."""
    source = None if file.function else find_source(file, request.launch.kernel_name)
    if source and source.is_triton:
        return TritonPlanner(request, file, source).plan()
    return plan_function(request, file, source)
