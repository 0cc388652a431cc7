// A scope that nvcc does not compile, and so cannot ask the CUDA runtime about its kernel.
#include "mneme/MnemeRecordScope.hpp"

void runInPlainScope(void (*kernel)(int *, int), void (*work)()) {
  const mneme::record_scope scope(kernel);
  work();
}
