"""A stored record of `scale(const int *in, float *out, float factor)`, on 2 blocks of 4 threads."""

from mneme.model.operands import Part
from mneme.records.model import launch_of
from support import FIXTURES, only_kernel

INSTANCE = only_kernel(FIXTURES / "cuda").instances[0]
LAUNCH = launch_of(INSTANCE)
IN, OUT, FACTOR = Part(0, 0, 8), Part(1, 0, 8), Part(2, 0, 4)
