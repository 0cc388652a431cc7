/// \file
/// The snapshot container: its header, one reader per layout, the registry and the writers.
/// docs/dev/formats.md gives the bytes, and the steps for adding a layout.
#pragma once

#include "mneme/MnemeManifest.hpp"
#include "mneme/MnemeSnapshot.hpp"
#include "mneme/MnemeSnapshotStream.hpp"

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace mneme {

/// Names the layout of the payload that follows it.
struct SnapshotHeader {
  SnapshotKind kind;
  std::uint32_t version;

  /// Magic, kind and version.
  static constexpr std::uint64_t Size = 16;

  /// Consumes the container header or the legacy prefix MNEME_DIFF_V1. A file with no magic is
  /// Bytes version 0, and nothing is consumed. The two legacy mappings are fixed.
  static SnapshotHeader parse(SnapshotInput &input);
  void write(OutputFile &output) const;

  friend constexpr bool operator==(const SnapshotHeader &left, const SnapshotHeader &right) {
    return left.kind == right.kind && left.version == right.version;
  }
};

/// The compiled code behind the templates below.
namespace detail {
Snapshot decodeBytesV0(SnapshotInput &payload);
Snapshot decodeDiffV1(SnapshotInput &payload, const Snapshot *base);
Snapshot decodeBytesV1000(SnapshotInput &payload);
Snapshot decodeDiffV1000(SnapshotInput &payload, const Snapshot *base);
std::string encodeBytesV1000(const Snapshot &snapshot);
std::string encodeDiffV1000(const Snapshot &snapshot, const Snapshot &base);
void encodeBytesV0(const Snapshot &snapshot, OutputFile &output);
void encodeDiffV1(const Snapshot &snapshot, const Snapshot &base, OutputFile &output);
std::uint64_t encodedSizeBytesV0(const Snapshot &snapshot);
[[noreturn]] void failUnsupported(const SnapshotInput &input, SnapshotHeader header);
} // namespace detail

/// Decodes one layout. A reader never learns another: a new layout gets a new class.
template <DeviceVendors VendorTypes> class SnapshotReader {
public:
  virtual ~SnapshotReader() = default;
  /// `base` is the prologue. A diff requires it; other layouts ignore it.
  virtual Snapshot read(SnapshotInput &payload, const Snapshot *base) const = 0;
};

template <DeviceVendors VendorTypes> class BytesReaderV0 : public SnapshotReader<VendorTypes> {
public:
  static constexpr SnapshotHeader Layout{SnapshotKind::Bytes, 0};
  Snapshot read(SnapshotInput &payload, const Snapshot * /*base*/) const override {
    return detail::decodeBytesV0(payload);
  }
};

template <DeviceVendors VendorTypes> class DiffReaderV1 : public SnapshotReader<VendorTypes> {
public:
  static constexpr SnapshotHeader Layout{SnapshotKind::Diff, 1};
  Snapshot read(SnapshotInput &payload, const Snapshot *base) const override {
    return detail::decodeDiffV1(payload, base);
  }
};

/// Its chunks are read from the store beside the file that `payload` is named after.
template <DeviceVendors VendorTypes> class BytesReaderV1000 : public SnapshotReader<VendorTypes> {
public:
  static constexpr SnapshotHeader Layout{SnapshotKind::Bytes, 1000};
  Snapshot read(SnapshotInput &payload, const Snapshot * /*base*/) const override {
    return detail::decodeBytesV1000(payload);
  }
};

template <DeviceVendors VendorTypes> class DiffReaderV1000 : public SnapshotReader<VendorTypes> {
public:
  static constexpr SnapshotHeader Layout{SnapshotKind::Diff, 1000};
  Snapshot read(SnapshotInput &payload, const Snapshot *base) const override {
    return detail::decodeDiffV1000(payload, base);
  }
};

/// Finds the reader for a file's header.
template <DeviceVendors VendorTypes> class SnapshotFormatRegistry {
public:
  using ReaderPtr = std::unique_ptr<SnapshotReader<VendorTypes>>;
  struct Entry {
    SnapshotHeader layout;
    ReaderPtr (*makeReader)();
  };

  template <class ReaderT> static Entry entry() {
    return {ReaderT::Layout, []() -> ReaderPtr { return std::make_unique<ReaderT>(); }};
  }

  /// One row for each reader class.
  static std::vector<Entry> table() {
    return {
        entry<BytesReaderV0<VendorTypes>>(),
        entry<DiffReaderV1<VendorTypes>>(),
        entry<BytesReaderV1000<VendorTypes>>(),
        entry<DiffReaderV1000<VendorTypes>>(),
    };
  }

  /// Reads a whole file of any layout in table().
  /// \throws SnapshotError
  static Snapshot read(SnapshotInput input, const Snapshot *base = nullptr) {
    const SnapshotHeader header = SnapshotHeader::parse(input);
    for (const Entry &row : table()) {
      if (row.layout == header) {
        Snapshot snapshot = row.makeReader()->read(input, base);
        input.expectEnd();
        snapshot.kind = header.kind;
        snapshot.version = header.version;
        snapshot.file = input.name();
        return snapshot;
      }
    }
    detail::failUnsupported(input, header);
  }
};

/// Writes one layout, stamped with the Layout of the reader that decodes it.
template <DeviceVendors VendorTypes> class FormatWriter {
public:
  virtual ~FormatWriter() = default;
  [[nodiscard]] virtual SnapshotHeader header() const = 0;

  void write(const Snapshot &snapshot, OutputFile &output) const {
    header().write(output);
    writePayload(snapshot, output);
  }

private:
  virtual void writePayload(const Snapshot &snapshot, OutputFile &output) const = 0;
};

template <DeviceVendors VendorTypes> class BytesWriter : public FormatWriter<VendorTypes> {
public:
  [[nodiscard]] SnapshotHeader header() const override {
    return BytesReaderV0<VendorTypes>::Layout;
  }
  /// The size of the file that write() would make. Reads no contents.
  [[nodiscard]] static std::uint64_t fileSize(const Snapshot &snapshot) {
    return SnapshotHeader::Size + detail::encodedSizeBytesV0(snapshot);
  }

private:
  void writePayload(const Snapshot &snapshot, OutputFile &output) const override {
    detail::encodeBytesV0(snapshot, output);
  }
};

/// Stores the bytes that differ from a base. write() throws std::invalid_argument unless the
/// snapshot has exactly the base's globals and blobs.
template <DeviceVendors VendorTypes> class DiffWriter : public FormatWriter<VendorTypes> {
public:
  /// `base` must outlive the writer.
  explicit DiffWriter(const Snapshot &base) : base_(&base) {}
  [[nodiscard]] SnapshotHeader header() const override { return DiffReaderV1<VendorTypes>::Layout; }

private:
  void writePayload(const Snapshot &snapshot, OutputFile &output) const override {
    detail::encodeDiffV1(snapshot, *base_, output);
  }

  const Snapshot *base_;
};

/// Lists the chunks of a snapshot that has a manifest. write() throws std::invalid_argument for
/// any other.
template <DeviceVendors VendorTypes> class ChunkedBytesWriter : public FormatWriter<VendorTypes> {
public:
  [[nodiscard]] SnapshotHeader header() const override {
    return BytesReaderV1000<VendorTypes>::Layout;
  }
  [[nodiscard]] static std::uint64_t fileSize(const Snapshot &snapshot) {
    return SnapshotHeader::Size + detail::encodeBytesV1000(snapshot).size();
  }

private:
  void writePayload(const Snapshot &snapshot, OutputFile &output) const override {
    output.append(detail::encodeBytesV1000(snapshot));
  }
};

/// Lists the chunks that differ from a base. write() throws std::invalid_argument unless both have
/// manifests, and these differ only in their digests.
template <DeviceVendors VendorTypes> class ChunkedDiffWriter : public FormatWriter<VendorTypes> {
public:
  /// `base` must outlive the writer.
  explicit ChunkedDiffWriter(const Snapshot &base) : base_(&base) {}
  [[nodiscard]] SnapshotHeader header() const override {
    return DiffReaderV1000<VendorTypes>::Layout;
  }

private:
  void writePayload(const Snapshot &snapshot, OutputFile &output) const override {
    output.append(detail::encodeDiffV1000(snapshot, *base_));
  }

  const Snapshot *base_;
};

/// Best is whichever of the other two makes the smaller file.
enum class EpilogueFormat : std::uint8_t { Diff, Bytes, Best };

/// No layout depends on the vendor, so the functions below serve them all.
constexpr DeviceVendors AnyVendor = DeviceVendors::CUDA;

/// \throws SnapshotError
Snapshot readSnapshot(const std::string &path, const Snapshot *base = nullptr);
/// These two list the chunks of a snapshot that has a manifest, and hold the bytes of any other.
void writePrologue(const Snapshot &prologue, OutputFile &output);
void writeEpilogue(const Snapshot &epilogue, const Snapshot &prologue, EpilogueFormat format,
                   OutputFile &output);

} // namespace mneme
