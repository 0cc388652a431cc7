// (Bytes,0): every byte of every global and blob, then the arguments.
#include "mneme/MnemeSnapshotFormat.hpp"
#include "snapshot/Fields.hpp"

#include <algorithm>
#include <utility>

namespace mneme::detail {
namespace {

void appendContents(const Contents &contents, OutputFile &output) {
  std::string block;
  for (std::uint64_t offset = 0; offset < contents.size(); offset += BlockSize) {
    block.resize(std::min(BlockSize, contents.size() - offset));
    contents.read(offset, block.data(), block.size());
    output.append(block);
  }
}

} // namespace

Snapshot decodeBytesV0(SnapshotInput &payload) {
  Snapshot snapshot;
  for (auto left = takeLimitedCount(payload, GlobalFieldSize, "the number of globals"); left > 0;
       --left) {
    auto [global, size] = takeGlobalField(payload);
    global.contents = payload.takeContents(size, "a global's data");
    snapshot.globals.push_back(std::move(global));
  }
  for (auto left =
           takeLimitedCount(payload, BlobFieldSize + MetadataFieldSize, "the number of buffers");
       left > 0; --left) {
    auto [blob, size] = takeBlobField(payload);
    blob.contents = payload.takeContents(size, "a buffer's data");
    blob.metadata = takeMetadata(payload);
    snapshot.blobs.push_back(std::move(blob));
  }
  snapshot.args = takeArguments(payload);
  sortAndCheckEntries(snapshot, payload);
  return snapshot;
}

void encodeBytesV0(const Snapshot &snapshot, OutputFile &output) {
  output.appendValue<std::uint64_t>(snapshot.globals.size());
  for (const Global &global : snapshot.globals) {
    output.append(encodeGlobalField(global));
    appendContents(*global.contents, output);
  }
  output.appendValue<std::uint64_t>(snapshot.blobs.size());
  for (const Blob &blob : snapshot.blobs) {
    output.append(encodeBlobField(blob));
    appendContents(*blob.contents, output);
    output.append(encodeMetadata(blob.metadata));
  }
  output.append(encodeArguments(snapshot.args));
}

std::uint64_t encodedSizeBytesV0(const Snapshot &snapshot) {
  std::uint64_t size = 3 * WordSize;
  for (const Global &global : snapshot.globals)
    size += GlobalFieldSize + global.name.size() + global.contents->size();
  for (const Blob &blob : snapshot.blobs)
    size += BlobFieldSize + blob.contents->size() + MetadataFieldSize +
            blob.metadata.tag.value_or("").size();
  for (const std::string &argument : snapshot.args)
    size += WordSize + argument.size();
  return size;
}

} // namespace mneme::detail
