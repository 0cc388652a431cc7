/// \file
/// Marks for code that must be fast on every processor that runs it.
#pragma once

#ifdef __CUDACC__
/// The function is compiled for the GPU too, so that the CPU and the GPU get the same result.
#define MNEME_SHARED __host__ __device__ __forceinline__
#else
#define MNEME_SHARED inline
#endif

#ifdef __CUDA_ARCH__
#define MNEME_UNROLL _Pragma("unroll")
#else
#define MNEME_UNROLL
#endif

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
/// Compiled, with all that it calls, once for each width of vector. The loader picks one.
/// Clang does not clone what such a function calls, and version 19 fails to link it.
#define MNEME_VECTORISED __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define MNEME_VECTORISED
#endif
