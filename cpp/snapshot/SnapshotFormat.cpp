#include "mneme/MnemeSnapshotFormat.hpp"

namespace mneme {
namespace {

constexpr std::string_view Magic = "MNEMESNP";
constexpr std::string_view LegacyDiffPrefix = "MNEME_DIFF_V1";

std::string kindName(SnapshotKind kind) {
  switch (kind) {
  case SnapshotKind::Bytes:
    return "Bytes";
  case SnapshotKind::Diff:
    return "Diff";
  }
  return "kind " + std::to_string(static_cast<std::uint32_t>(kind));
}

template <template <DeviceVendors> class Diff, template <DeviceVendors> class Bytes>
void writeEither(const Snapshot &epilogue, const Snapshot &prologue, EpilogueFormat format,
                 OutputFile &output) {
  if (format != EpilogueFormat::Bytes) {
    // A diff's size is known only once it is written, and it is usually the smaller.
    Diff<AnyVendor>(prologue).write(epilogue, output);
    if (format == EpilogueFormat::Diff || output.size() < Bytes<AnyVendor>::fileSize(epilogue))
      return;
    output.restart();
  }
  Bytes<AnyVendor>().write(epilogue, output);
}

} // namespace

SnapshotHeader SnapshotHeader::parse(SnapshotInput &input) {
  if (input.rest().starts_with(Magic)) {
    input.take(Magic.size(), "the magic");
    const auto kind = input.takeValue<SnapshotKind>("the header's kind");
    return {.kind = kind, .version = input.takeValue<std::uint32_t>("the header's version")};
  }
  if (input.rest().starts_with(LegacyDiffPrefix)) {
    input.take(LegacyDiffPrefix.size(), "the prefix");
    return DiffReaderV1<AnyVendor>::Layout;
  }
  return BytesReaderV0<AnyVendor>::Layout;
}

void SnapshotHeader::write(OutputFile &output) const {
  output.append(Magic);
  output.appendValue(kind);
  output.appendValue(version);
}

void detail::failUnsupported(const SnapshotInput &input, SnapshotHeader header) {
  input.fail("Unsupported Mneme snapshot format (" + kindName(header.kind) + ", version " +
             std::to_string(header.version) + "); open it with the Mneme that wrote it");
}

Snapshot readSnapshot(const std::string &path, const Snapshot *base) {
  return SnapshotFormatRegistry<AnyVendor>::read(SnapshotInput::open(path), base);
}

void writePrologue(const Snapshot &prologue, OutputFile &output) {
  if (prologue.manifest)
    ChunkedBytesWriter<AnyVendor>().write(prologue, output);
  else
    BytesWriter<AnyVendor>().write(prologue, output);
}

void writeEpilogue(const Snapshot &epilogue, const Snapshot &prologue, EpilogueFormat format,
                   OutputFile &output) {
  if (epilogue.manifest)
    writeEither<ChunkedDiffWriter, ChunkedBytesWriter>(epilogue, prologue, format, output);
  else
    writeEither<DiffWriter, BytesWriter>(epilogue, prologue, format, output);
}

} // namespace mneme
