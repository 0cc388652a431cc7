#include "smooth.hpp"

#include <cstdio>

int main() {
  const bool ok = smoothSignal();
  std::puts(ok ? "smooth ok" : "smooth WRONG");
  return ok ? 0 : 1;
}
