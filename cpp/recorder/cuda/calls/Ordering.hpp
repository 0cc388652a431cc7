#pragma once

/// \file
/// What sequences, a survey's chains and replaced chains need to know of each call: it is a step,
/// it cannot observe any step, or it comes between steps.
#include "recorder/cuda/calls/DriverCalls.hpp"

namespace mneme::recorder::cuda {

/// Whether a call of that name can neither see nor wait for work that has been submitted. Any call
/// that is not known to be quiet is taken not to be.
bool isQuiet(std::string_view name);
/// Handles a call that is neither a step nor quiet, before it is made.
void comeBetweenSteps(const DriverCall::Site &site);
/// Handles a copy or a fill. Returns whether it is held back, so that its call must be voided.
bool takeTransfer(const DriverCall::Site &site, const Transfer &transfer, CUstream stream);
/// Handles the end of a call that may have added a node to a stream's capture.
void noteCaptured(const DriverCall::Site &site, CUstream stream);

} // namespace mneme::recorder::cuda
