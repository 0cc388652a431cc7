#include "snapshot/ProcessName.hpp"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace mneme {

std::string processName() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat pids{};
  ::stat("/proc/self/ns/pid", &pids);
  utsname system{};
  ::uname(&system);
  std::string host = system.nodename;
  std::ranges::replace_if(host, [](unsigned char each) { return std::isalnum(each) == 0; }, '-');
  return std::to_string(::getpid()) + "." + boot.substr(0, 8) + "-" + std::to_string(pids.st_ino) +
         "." + host;
}

} // namespace mneme
