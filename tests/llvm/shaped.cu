// The second file of a build with -fgpu-rdc.
#include "shaped.cuh"
