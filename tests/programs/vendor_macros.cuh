// Lets one source define a kernel for either vendor.
#pragma once

#ifdef __CUDACC__
#define KERNEL __global__ void
#define INDEX
#define THREAD static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x)
#define DEVICE __device__
#define CONSTANT __constant__
#else
#include "mneme/MnemeHost.hpp"
#include <cmath>
#define KERNEL void
#define INDEX mneme::host::Index index,
#define THREAD static_cast<int>(index.global())
#define DEVICE
#define CONSTANT
template <class T> T atomicAdd(T *sum, T term) { return (*sum += term) - term; }
template <class T> void atomicMax(T *top, T value) { *top = value > *top ? value : *top; }
#endif
#ifndef EDIT
#define EDIT 0
#endif
