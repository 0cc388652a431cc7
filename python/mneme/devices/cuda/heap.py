"""Finds the device heap, by a kernel that allocates from it."""

import numpy as np

from mneme.devices.cuda.driver import call, cu

_HEAP_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.extern .func (.param .b64 block) malloc(.param .b64 size);
.extern .func free(.param .b64 block);
.visible .entry mneme_find_heap(.param .u64 result)
{
    .reg .u64 %block, %result;
    {
        .param .b64 size;
        .param .b64 block;
        st.param.b64 [size], 16;
        call (block), malloc, (size);
        ld.param.b64 %block, [block];
    }
    ld.param.u64 %result, [result];
    st.u64 [%result], %block;
    {
        .param .b64 block;
        st.param.b64 [block], %block;
        call free, (block);
    }
    ret;
}
\0"""


def find_heap(scratch: int) -> range:
    """Addresses that include the whole heap. `scratch` is device memory for one pointer."""
    module = call(cu.cuModuleLoadData, _HEAP_PTX)
    kernel = call(cu.cuModuleGetFunction, module, b"mneme_find_heap")
    pointer = np.array([scratch], np.uint64)
    parameters = np.array([pointer.ctypes.data], np.uintp)
    call(cu.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, 0, parameters.ctypes.data, 0)
    call(cu.cuMemcpy, pointer.ctypes.data, scratch, pointer.nbytes)
    call(cu.cuModuleUnload, module)
    size = int(call(cu.cuCtxGetLimit, cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE))
    return range(max(int(pointer[0]) - size, size), int(pointer[0]) + size)
