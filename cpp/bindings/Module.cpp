#include "bindings/Bindings.hpp"

NB_MODULE(_core, module) { // NOLINT: the macro declares names of its own.
  mneme::bindings::bindSnapshots(module);
  mneme::bindings::bindChunks(module);
  mneme::bindings::bindCode(module);
  mneme::bindings::bindComparison(module);
  mneme::bindings::bindConflicts(module);
  mneme::bindings::bindRuntime(module);
  mneme::bindings::bindHostReplay(module);
}
