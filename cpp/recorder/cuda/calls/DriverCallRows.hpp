/// \file
/// How the tables of DriverCalls.hpp are written.
#pragma once

#include "recorder/cuda/calls/DriverCalls.hpp"

#include <cupti.h>

// ROW: name, gated, before, afterSuccess, afterFailure, beforeOwn, behindGate. PTSZ and PTDS add
// the per-thread form, which has the same parameters.
// clang-format off
// Each macro pastes the name itself. If it passed the name on to another, cuda.h's macros would add
// a version to it.
#define MNEME_ANY(id, own, gated, ...) {id, #id, gated, own, __VA_ARGS__},
#define MNEME_ROW(name, ...) MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name, false, __VA_ARGS__)
#define MNEME_PTSZ(name, ...) MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name, false, __VA_ARGS__) \
                              MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name##_ptsz, true, __VA_ARGS__)
#define MNEME_PTDS(name, ...) MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name, false, __VA_ARGS__) \
                              MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name##_ptds, true, __VA_ARGS__)
// clang-format on

namespace mneme::recorder::cuda {

using Site = DriverCall::Site;

constexpr bool Gated = true;
constexpr bool Ungated = false;

} // namespace mneme::recorder::cuda
