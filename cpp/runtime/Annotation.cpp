#include "mneme/MnemeAnnotation.hpp"
#include "runtime/RecorderLink.hpp"

#include <cmath>
#include <sstream>
#include <stdexcept>

namespace mneme::detail {

std::uint64_t addAnnotation(const AnnotationRequest &request) {
  if (std::isnan(request.threshold) || request.threshold < 0) {
    std::ostringstream message;
    message << "mneme::annotate: the threshold must be at least 0 (got " << request.threshold
            << ")";
    throw std::invalid_argument(message.str());
  }
  if (elementSize(request.builtin) == 0 || request.thresholdKind > ThresholdKind::Relative ||
      request.norm > Norm::Linf)
    throw std::invalid_argument("mneme::annotate: unknown data type, threshold kind or norm");

  runtime::RecorderHooks *recorder = runtime::recorderHooks();
  if (recorder == nullptr)
    return 0;
  Metadata metadata{.builtin = request.builtin,
                    .threshold = request.threshold,
                    .threshold_kind = request.thresholdKind,
                    .norm = request.norm};
  if (request.tagLength != 0)
    metadata.tag.emplace(request.tag, request.tagLength);
  const auto size = request.bytes != nullptr ? std::optional(*request.bytes) : std::nullopt;
  return recorder->annotate(addressOf(request.pointer), size, metadata);
}

void removeAnnotation(std::uint64_t id) noexcept {
  if (id != 0)
    runtime::recorderHooks()->removeAnnotation(id);
}

} // namespace mneme::detail
