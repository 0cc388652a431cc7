// (Bytes,1000), (Diff,1000) and the store, built by hand. The built buffers stand for files on
// users' disks: never change them.
#include "SnapshotBytes.hpp"

#include <fstream>

namespace mneme::test {
namespace {

std::string digest(const std::string &bytes) { return bytesOf(digestOf(bytes)); }
std::string sealed(std::uint32_t kind, const std::string &payload) {
  return container(kind, 1000) + payload + digest(payload);
}
std::string zeros() { return std::string(65536, '\0'); }

/// A chunk of zeros and a short one, whose first range ends inside the second chunk.
std::string area(const std::string &kind = "\3", std::uint64_t lastRange = 2) {
  return u64(65544) + u64(0x70000) + kind + u64(2) + u64(65542) + taggedF32() + u64(lastRange) +
         exact() + digest(zeros()) + digest("abcdefgh");
}
std::string bytesV1000(const std::string &onlyArea = area()) {
  return sealed(1, u64(1) + sized("count") + u64(4) + u64(0x500) + digest("wxyz") + u64(1) +
                       onlyArea + u64(1) + sized("arg"));
}
std::string change(std::uint64_t chunk, const std::string &bytes) {
  return u64(chunk) + digest(bytes) + u64(bytes.size());
}
std::string diffV1000(const std::string &changes = change(0, "wxy!") + change(2, "1bcdef23")) {
  const std::string base = bytesV1000();
  return sealed(2, base.substr(base.size() - 16) + u64(changes.size() / 32) + changes);
}

class SerializeChunks : public testing::Test {
protected:
  void SetUp() override {
    std::filesystem::create_directory(directory.path() + "/mneme-chunks");
    save("mneme-chunks/any.pack", "wxyzabcdefghwxy!1bcdef23");
    save("mneme-chunks/any.index", "MNEMEIDX" + u64(1) + digest("wxyz") + u64(4) + u64(0) +
                                       digest("abcdefgh") + u64(8) + u64(4) + digest("wxy!") +
                                       u64(4) + u64(12) + digest("1bcdef23") + u64(8) + u64(16) +
                                       "a torn entry");
    before = readSnapshot(save("before", bytesV1000()));
    after = readSnapshot(save("after", diffV1000()), &before);
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard)
  std::string save(const std::string &name, const std::string &bytes) const {
    const std::string path = directory.path() + "/" + name;
    std::ofstream(path) << bytes;
    return path;
  }

  static std::string allBytes(const Snapshot &snapshot) {
    std::string bytes = readAll(*snapshot.globals.at(0).contents);
    for (const Blob &blob : snapshot.blobs)
      bytes += "|" + readAll(*blob.contents);
    return bytes;
  }

  TemporaryDirectory directory;
  Snapshot before;
  Snapshot after;
};

TEST_F(SerializeChunks, HandBuiltFilesAreRead) {
  EXPECT_TRUE(allBytes(before) == "wxyz|" + zeros() + "abcdef|gh");
  EXPECT_TRUE(allBytes(after) == "wxy!|" + zeros() + "1bcdef|23");
  for (const Snapshot &snapshot : {before, after}) {
    EXPECT_EQ(snapshot.version, 1000U);
    EXPECT_EQ(snapshot.args, std::vector<std::string>{"arg"});
    EXPECT_EQ(snapshot.blobs.at(0).metadata.tag, "out");
    EXPECT_EQ(snapshot.blobs.at(1).address, DeviceAddress{0x70000 + 65542});
    EXPECT_EQ(snapshot.blobs.at(1).kind, MemoryKind::Managed);
  }
}

TEST_F(SerializeChunks, WritersMakeExactlyTheDocumentedBytes) {
  EXPECT_EQ(fileFrom([&](OutputFile &file) { writePrologue(before, file); }), bytesV1000());
  EXPECT_EQ(epilogueFile(after, before, EpilogueFormat::Diff), diffV1000());
  EXPECT_EQ(epilogueFile(after, before, EpilogueFormat::Best), diffV1000());
  const std::string whole = save("whole", epilogueFile(after, before, EpilogueFormat::Bytes));
  EXPECT_TRUE(allBytes(readSnapshot(whole)) == allBytes(after));
}

TEST_F(SerializeChunks, EveryTruncationAndFlippedByteIsRefused) {
  for (const std::string &whole : {bytesV1000(), diffV1000()}) {
    for (std::size_t at = SnapshotHeader::Size; at < whole.size(); ++at) {
      std::string flipped = whole;
      flipped[at] ^= 1;
      for (const std::string &bytes : {flipped, whole.substr(0, at), whole + "x"})
        EXPECT_TRUE(isRefused(bytes, &before, "does not match its checksum")) << at;
    }
  }
}

TEST_F(SerializeChunks, ImpossibleFieldsAreRefusedUnderARightChecksum) {
  for (const auto &[bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {bytesV1000(area("\7")), "unknown kind of memory 7"},
           {bytesV1000(area("\3", 1)), "do not cover it exactly"},
           {bytesV1000(area("\3", ~0ULL)), "do not cover it exactly"},
           {sealed(1, u64(0) + u64(2) + area() + area() + u64(0)), "overlap"},
           {sealed(1, u64(1) + sized("huge") + u64(1ULL << 60) + u64(0) + u64(0)), "truncated"},
           {diffV1000(change(3, "x")), "no such chunk as number 3"},
           {diffV1000(change(0, "longer")), "no such chunk as number 0"},
           {diffV1000(change(0, "wxy!") + change(0, "wxy!")), "chunk 0 is impossible"}})
    EXPECT_TRUE(isRefused(bytes, &before, cause)) << cause;
}

TEST_F(SerializeChunks, ABaseOfTheSameShapeIsNotEnough) {
  const Snapshot lookalike = read(epilogueFile(after, before, EpilogueFormat::Bytes));
  EXPECT_TRUE(isRefused(diffV1000(), &lookalike, "wrong base"));
  EXPECT_TRUE(isRefused(diffV1000(), nullptr, "needs its prologue"));
  const Snapshot other = read(bytesV1000(area("\2")));
  EXPECT_THROW(epilogueFile(other, before, EpilogueFormat::Diff), std::invalid_argument);
}

TEST_F(SerializeChunks, AChunkIsCheckedWhenItIsRead) {
  save("mneme-chunks/any.pack", "wxyzabcdefghwxy!1bcdef24");
  EXPECT_NO_THROW(allBytes(before));
  EXPECT_THROW(allBytes(after), SnapshotError);
}

} // namespace
} // namespace mneme::test
