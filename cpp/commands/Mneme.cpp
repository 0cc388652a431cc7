// The command `mneme`. It runs `mneme-cli`, the Python script beside it.
//
// Python ignores SIGPIPE and SIGXFSZ from its start, and forgets whether they were ignored before.
// A recorded program must inherit them as they were, so this passes them on in a variable.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <unistd.h>

int main(int /*count*/, char **arguments) {
  std::string ignored;
  for (const int number : {SIGPIPE, SIGXFSZ})
    if (struct sigaction action{};
        ::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
      ignored += std::to_string(number) + " ";
  ::setenv("MNEME_IGNORED_SIGNALS", ignored.c_str(), 1);

  std::error_code missing;
  const auto script =
      std::filesystem::read_symlink("/proc/self/exe", missing).replace_filename("mneme-cli");
  ::execv(script.c_str(), arguments);
  std::perror(("mneme: error: cannot run " + script.string()).c_str());
  return 3;
}
