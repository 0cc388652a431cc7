#include "recorder/Imports.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

namespace mneme::recorder {
namespace {

pid_t standIn() { return -7; }

TEST(Imports, AreRedirectedOnlyInObjectsThatLinkTheLibrary) {
  redirectImports("libabsent.so.1", "getppid", reinterpret_cast<void *>(standIn));
  EXPECT_GE(::getppid(), 0);
  redirectImports("libc.so.6", "getppid", reinterpret_cast<void *>(standIn));
  EXPECT_EQ(::getppid(), -7);
  redirectImports("libc.so.6", "getppid", ::dlsym(RTLD_DEFAULT, "getppid"));
  EXPECT_GE(::getppid(), 0);
}

} // namespace
} // namespace mneme::recorder
