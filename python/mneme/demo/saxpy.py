"""An ordinary CUDA program, which knows nothing of recording. PTX spares it a compiler."""

import sys

import numpy as np

from mneme.devices.cuda.driver import call, cu

_SIZE = 1 << 22
_THREADS = 256
_STEPS = 10

# y[i] += a * x[i], with one thread for each element.
_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry saxpy(.param .f32 a, .param .u64 x, .param .u64 y)
{
    .reg .u32 %block, %width, %thread, %i;
    .reg .u64 %px, %py;
    .reg .f32 %a, %xi, %yi;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %i, %block, %width, %thread;
    ld.param.f32 %a, [a];
    ld.param.u64 %px, [x];
    ld.param.u64 %py, [y];
    mad.wide.u32 %px, %i, 4, %px;
    mad.wide.u32 %py, %i, 4, %py;
    ld.f32 %xi, [%px];
    ld.f32 %yi, [%py];
    fma.rn.f32 %yi, %a, %xi, %yi;
    st.f32 [%py], %yi;
    ret;
}
\0"""


def main() -> int:
    call(cu.cuInit, 0)
    call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, 0))
    saxpy = call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, _PTX), b"saxpy")
    x = (np.arange(_SIZE) % 1000).astype(np.float32)
    y = np.ones_like(x)
    arguments: list[np.ndarray] = [np.array(2, np.float32)]
    for array in (x, y):
        address = call(cu.cuMemAlloc, array.nbytes)
        call(cu.cuMemcpyHtoD, address, array, array.nbytes)
        arguments.append(np.array(int(address), np.uint64))
    pointers = np.array([argument.ctypes.data for argument in arguments], np.uintp)

    shape = (_SIZE // _THREADS, 1, 1, _THREADS, 1, 1)
    for _ in range(_STEPS):
        call(cu.cuLaunchKernel, saxpy, *shape, 0, 0, pointers.ctypes.data, 0)

    call(cu.cuMemcpyDtoH, y, int(arguments[2]), y.nbytes)
    ok = bool(np.all(y == 1 + 2 * _STEPS * x))
    print("saxpy", "ok" if ok else "WRONG")
    return int(not ok)


if __name__ == "__main__":
    sys.exit(main())
