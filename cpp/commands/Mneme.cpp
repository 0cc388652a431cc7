// The command `mneme`. It runs `mneme-cli`, the Python script beside it.
//
// Python ignores SIGPIPE and SIGXFSZ from its start, and forgets whether they were ignored before.
// A recorded program must inherit them as they were, so this passes them on in a variable.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <sys/auxv.h>
#include <unistd.h>

int main(int /*count*/, char **arguments) {
  std::string ignored;
  for (const int number : {SIGPIPE, SIGXFSZ})
    if (struct sigaction action{};
        ::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
      ignored += std::to_string(number) + " ";
  ::setenv("MNEME_IGNORED_SIGNALS", ignored.c_str(), 1);

  // The command may be a link to the installation, or the installation a link to a cache.
  std::error_code missing;
  const std::filesystem::path called = reinterpret_cast<const char *>(::getauxval(AT_EXECFN));
  for (std::filesystem::path each : {std::filesystem::canonical(called, missing), called})
    if (!each.empty())
      ::execv(each.replace_filename("mneme-cli").c_str(), arguments);
  std::perror(("mneme: error: cannot run mneme-cli, beside " + called.string()).c_str());
  return 3;
}
