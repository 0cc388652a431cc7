#include "bindings/Bindings.hpp"

NB_MODULE(_core, module) { // NOLINT: the macro declares names of its own.
  // The command line skips Python's last garbage collection, so objects outlive the interpreter.
  nanobind::set_leak_warnings(false);
  mneme::bindings::bindSnapshots(module);
  mneme::bindings::bindChunks(module);
  mneme::bindings::bindCode(module);
  mneme::bindings::bindComparison(module);
  mneme::bindings::bindRuntime(module);
  mneme::bindings::bindHostReplay(module);
}
