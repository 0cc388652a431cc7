/// \file
/// Builds snapshot files field by field, and reads them.
#pragma once

#include "Support.hpp"
#include "mneme/MnemeSnapshotFormat.hpp"

#include <gtest/gtest.h>

namespace mneme::test {

using std::string_literals::operator""s;
using Registry = SnapshotFormatRegistry<DeviceVendors::Host>;

inline std::string u64(std::uint64_t value) { return bytesOf(value); }
inline std::string sized(const std::string &text) { return u64(text.size()) + text; }
inline std::string container(std::uint32_t kind, std::uint32_t version) {
  return "MNEMESNP" + bytesOf(kind) + bytesOf(version);
}
inline std::string taggedF32() { return "\x09" + bytesOf(0.5) + "\x01\x03" + sized("out"); }
inline std::string exact() { return "\0"s + bytesOf(0.0) + "\0\0"s + u64(0); }

inline Snapshot read(const std::string &bytes, const Snapshot *base = nullptr) {
  return Registry::read(SnapshotInput::fromBytes("some.mneme", bytes), base);
}

inline testing::AssertionResult isRefused(const std::string &bytes, const Snapshot *base,
                                          const std::string &cause) {
  try {
    read(bytes, base);
  } catch (const SnapshotError &error) {
    const std::string message = error.what();
    return testing::AssertionResult(message.starts_with("some.mneme: ") &&
                                    message.find(cause) != std::string::npos)
           << message;
  }
  return testing::AssertionFailure() << "it was read";
}

template <class Write> std::string fileFrom(const Write &write) {
  const TemporaryDirectory directory;
  OutputFile file(directory.path() + "/file");
  write(file);
  file.finish();
  return std::string(SnapshotInput::open(file.path()).rest());
}

inline std::string epilogueFile(const Snapshot &after, const Snapshot &before,
                                EpilogueFormat format) {
  return fileFrom([&](OutputFile &file) { writeEpilogue(after, before, format, file); });
}

} // namespace mneme::test
