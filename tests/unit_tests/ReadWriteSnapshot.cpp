// The registry, and the layouts that hold their bytes: round trips, and buffers built by hand for
// every layout and prefix. The built buffers stand for files on users' disks: never change them.
#include "SnapshotBytes.hpp"

#include <random>

namespace mneme::test {
namespace {

std::string globalField() { return sized("count") + u64(4) + u64(0x500); }
std::string blobField(std::uint64_t address = 0x7000) { return u64(4096) + u64(8) + u64(address); }

/// The blobs are out of order, as LLNL's writer leaves them.
std::string bytesV0() {
  return u64(1) + globalField() + "wxyz" +                                              //
         u64(2) + blobField(0x9000) + "ABCDEFGH" + exact() + blobField() + "abcdefgh" + //
         taggedF32() + u64(2) + sized("arg") + sized("");
}

std::string diffV1() {
  return u64(1) + globalField() + u64(1) + u64(3) + sized("!") + //
         u64(2) + blobField() + taggedF32() + u64(2) + u64(0) + sized("1") + u64(6) +
         sized("23") + //
         blobField(0x9000) + exact() + u64(0);
}

void expectHandBuilt(const Snapshot &snapshot, const std::string &global, const std::string &blob) {
  ASSERT_EQ(snapshot.globals.size(), 1U);
  EXPECT_EQ(snapshot.globals[0].name, "count");
  EXPECT_EQ(snapshot.globals[0].address, DeviceAddress{0x500});
  EXPECT_EQ(readAll(*snapshot.globals[0].contents), global);
  ASSERT_EQ(snapshot.blobs.size(), 2U);
  const Blob &first = snapshot.blobs[0];
  EXPECT_EQ(first.address, DeviceAddress{0x7000});
  EXPECT_EQ(first.reservedSize, 4096U);
  EXPECT_EQ(readAll(*first.contents), blob);
  EXPECT_EQ(first.metadata.builtin, BuiltinDType::F32);
  EXPECT_EQ(first.metadata.threshold, 0.5);
  EXPECT_EQ(first.metadata.threshold_kind, ThresholdKind::Relative);
  EXPECT_EQ(first.metadata.norm, Norm::Linf);
  EXPECT_EQ(first.metadata.tag, "out");
  EXPECT_EQ(readAll(*snapshot.blobs[1].contents), "ABCDEFGH");
  EXPECT_EQ(snapshot.blobs[1].metadata.tag, std::nullopt);
  EXPECT_EQ(snapshot.args, (std::vector<std::string>{"arg", ""}));
}

Snapshot withOneBlob(const std::string &bytes) {
  Snapshot snapshot;
  snapshot.blobs.push_back({.address = DeviceAddress{0x1000},
                            .reservedSize = bytes.size(),
                            .metadata = {},
                            .contents = makeContents(bytes)});
  return snapshot;
}

/// The header, two counts, and the blob's fields and count.
constexpr std::size_t OneBlobDiffHeaders = 16 + 16 + 24 + 19 + 8;

TEST(Serialize, SpecHeaderIsMagicThenKindThenVersion) {
  auto input = SnapshotInput::fromBytes("file", container(2, 7) + "payload");
  EXPECT_EQ(SnapshotHeader::parse(input), (SnapshotHeader{SnapshotKind::Diff, 7}));
  EXPECT_EQ(input.rest(), "payload");
}

TEST(Serialize, SpecFileWithoutMagicIsBytesVersion0) {
  const Snapshot snapshot = read(bytesV0());
  EXPECT_EQ(snapshot.kind, SnapshotKind::Bytes);
  EXPECT_EQ(snapshot.version, 0U);
  expectHandBuilt(snapshot, "wxyz", "abcdefgh");
}

TEST(Serialize, SpecLegacyDiffPrefixIsDiffVersion1) {
  const Snapshot base = read(bytesV0());
  const Snapshot snapshot = read("MNEME_DIFF_V1" + diffV1(), &base);
  EXPECT_EQ(snapshot.kind, SnapshotKind::Diff);
  EXPECT_EQ(snapshot.version, 1U);
  expectHandBuilt(snapshot, "wxy!", "1bcdef23");
}

TEST(Serialize, SpecPrologueAndEpilogueUseTheSameContainer) {
  const Snapshot base = read(container(1, 0) + bytesV0());
  expectHandBuilt(base, "wxyz", "abcdefgh");
  expectHandBuilt(read(container(2, 1) + diffV1(), &base), "wxy!", "1bcdef23");
}

TEST(Serialize, SpecRegistryHasOneRowForEachReader) {
  const auto table = Registry::table();
  ASSERT_EQ(table.size(), 4U);
  EXPECT_EQ(table[0].layout, (SnapshotHeader{SnapshotKind::Bytes, 0}));
  EXPECT_EQ(table[1].layout, (SnapshotHeader{SnapshotKind::Diff, 1}));
  EXPECT_EQ(table[2].layout, (SnapshotHeader{SnapshotKind::Bytes, 1000}));
  EXPECT_EQ(table[3].layout, (SnapshotHeader{SnapshotKind::Diff, 1000}));
  EXPECT_NE(dynamic_cast<DiffReaderV1<DeviceVendors::Host> *>(table[1].makeReader().get()),
            nullptr);
}

TEST(Serialize, SpecWritersStampTheLayoutOfTheirReader) {
  const Snapshot base = read(bytesV0());
  const DiffWriter<DeviceVendors::CUDA> diff(base);
  EXPECT_EQ(diff.header(), DiffReaderV1<DeviceVendors::CUDA>::Layout);
  EXPECT_EQ(BytesWriter<DeviceVendors::CUDA>().header(),
            BytesReaderV0<DeviceVendors::CUDA>::Layout);
  EXPECT_TRUE(
      fileFrom([&](OutputFile &file) { diff.write(base, file); }).starts_with(container(2, 1)));
}

TEST(Serialize, SpecLayoutWithoutARegistryRowIsUnsupported) {
  class UnregisteredWriter : public FormatWriter<DeviceVendors::Host> {
    [[nodiscard]] SnapshotHeader header() const override { return {SnapshotKind::Diff, 2}; }
    void writePayload(const Snapshot & /*snapshot*/, OutputFile &output) const override {
      output.append("new");
    }
  };
  const std::string written =
      fileFrom([](OutputFile &file) { UnregisteredWriter().write({}, file); });
  EXPECT_EQ(written, container(2, 2) + "new");
  for (const std::string &bytes :
       {written, container(1, 1) + bytesV0(), container(1, 2), container(2, 3), container(9, 0)})
    EXPECT_TRUE(isRefused(bytes, nullptr, "Unsupported Mneme snapshot format"));
}

TEST(Serialize, BytesWriterMakesExactlyTheDocumentedBytes) {
  const Snapshot snapshot = read(bytesV0());
  const std::string written = fileFrom([&](OutputFile &file) { writePrologue(snapshot, file); });
  EXPECT_EQ(written, container(1, 0) + u64(1) + globalField() + "wxyz" + u64(2) + blobField() +
                         "abcdefgh" + taggedF32() + blobField(0x9000) + "ABCDEFGH" + exact() +
                         u64(2) + sized("arg") + sized(""));
  EXPECT_EQ(BytesWriter<DeviceVendors::Host>::fileSize(snapshot), written.size());
}

TEST(Serialize, EveryEpilogueFormatRoundTrips) {
  const Snapshot before = read(bytesV0());
  const Snapshot after = read(container(2, 1) + diffV1(), &before);
  for (const auto format : {EpilogueFormat::Diff, EpilogueFormat::Bytes, EpilogueFormat::Best})
    expectHandBuilt(read(epilogueFile(after, before, format), &before), "wxy!", "1bcdef23");
}

TEST(Serialize, BestIsTheSmallerFormat) {
  const Snapshot zeros = withOneBlob(std::string(1000, '\0'));
  const Snapshot ones = withOneBlob(std::string(1000, '\1'));
  EXPECT_EQ(epilogueFile(zeros, zeros, EpilogueFormat::Best),
            epilogueFile(zeros, zeros, EpilogueFormat::Diff));
  EXPECT_EQ(epilogueFile(ones, zeros, EpilogueFormat::Best),
            epilogueFile(ones, zeros, EpilogueFormat::Bytes));
}

TEST(Serialize, RandomDiffsRoundTripAtTheSmallestSize) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (int round = 0; round < 500; ++round) {
    const std::string before(random() % 300, 'a');
    std::string after = before;
    std::size_t smallest = OneBlobDiffHeaders;
    std::optional<std::size_t> previous;
    const auto rarity = 1 + (random() % 40);
    for (std::size_t at = 0; at < after.size(); ++at) {
      if (random() % rarity != 0)
        continue;
      after[at] = 'b';
      smallest += 1 + std::min<std::size_t>(16, previous ? at - *previous - 1 : 16);
      previous = at;
    }
    const Snapshot base = withOneBlob(before);
    const std::string file = epilogueFile(withOneBlob(after), base, EpilogueFormat::Diff);
    ASSERT_EQ(readAll(*read(file, &base).blobs.at(0).contents), after);
    ASSERT_EQ(file.size(), smallest);
  }
}

TEST(Serialize, DiffIsNeverOnePercentAboveTheData) {
  const std::string before((9 << 20) + 3, '\0'); // Several of the writer's blocks.
  const Snapshot base = withOneBlob(before);
  for (const std::size_t stride : {1, 2, 4, 17, 18, 19, 4096}) {
    std::string after = before;
    for (std::size_t at = 0; at < after.size(); at += stride)
      after[at] = 1;
    const std::string file = epilogueFile(withOneBlob(after), base, EpilogueFormat::Diff);
    EXPECT_LE(file.size(), OneBlobDiffHeaders + before.size() + (before.size() / 100)) << stride;
    EXPECT_TRUE(readAll(*read(file, &base).blobs.at(0).contents) == after) << stride;
  }
}

TEST(Serialize, AnyPartOfADiffCanBeRead) {
  const Snapshot base = withOneBlob("........");
  const std::string head = container(2, 1) + u64(0) + u64(1) + blobField(0x1000) + exact() + u64(2);
  const std::string low = u64(1) + sized("ab");
  const std::string high = u64(5) + sized("cd");
  for (const std::string &ranges : {low + high, high + low}) {
    const ContentsPtr contents = read(head + ranges, &base).blobs.at(0).contents;
    for (std::size_t offset = 0; offset <= 8; ++offset)
      for (std::size_t length = 0; offset + length <= 8; ++length) {
        std::string part(length, '?');
        contents->read(offset, part.data(), length);
        EXPECT_EQ(part, ".ab..cd."s.substr(offset, length));
      }
    EXPECT_THROW(contents->read(8, nullptr, 1), std::out_of_range);
  }
}

TEST(Serialize, EveryTruncationAndTrailingByteIsRefused) {
  const Snapshot base = read(bytesV0());
  for (const std::string &whole : {bytesV0(), container(1, 0) + bytesV0(),
                                   container(2, 1) + diffV1(), "MNEME_DIFF_V1" + diffV1()}) {
    for (std::size_t size = 0; size < whole.size(); ++size)
      EXPECT_TRUE(isRefused(whole.substr(0, size), &base, "truncated")) << size;
    EXPECT_TRUE(isRefused(whole + "x", &base, "1 trailing bytes"));
  }
}

TEST(Serialize, ImpossibleFieldsAreRefused) {
  const std::string huge = u64(std::uint64_t{1} << 60);
  const auto withBlobs = [](std::uint64_t count, const std::string &blobs) {
    return u64(0) + u64(count) + blobs + u64(0);
  };
  const std::string data = blobField() + "12345678";
  for (const auto &[bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {huge + u64(0) + u64(0), "impossible count: the number of globals"},
           {u64(0) + huge + u64(0), "impossible count: the number of buffers"},
           {u64(0) + u64(0) + huge, "impossible count: the number of arguments"},
           {withBlobs(1, blobField(~0ULL) + "12345678" + exact()), "end of the address space"},
           {withBlobs(1, data + "\x0b" + exact().substr(1)), "unknown data type 11"},
           {withBlobs(1, data + exact().replace(9, 1, "\2")), "unknown threshold kind 2"},
           {withBlobs(1, data + exact().replace(10, 1, "\4")), "unknown norm 4"},
           {withBlobs(2, data + exact() + blobField(0x7007) + "12345678" + exact()), "overlap"},
           {u64(2) + globalField() + "1234" + globalField() + "1234" + u64(0) + u64(0), "twice"}})
    EXPECT_TRUE(isRefused(bytes, nullptr, cause)) << cause;

  const Snapshot base = withOneBlob("12345678");
  const std::string diff = container(2, 1) + u64(0) + u64(1) + blobField(0x1000) + exact();
  EXPECT_TRUE(isRefused(diff + huge, &base, "impossible count: the number of ranges"));
  EXPECT_TRUE(isRefused(diff + u64(1) + u64(7) + sized("ab"), &base, "outside its buffer"));
  EXPECT_TRUE(isRefused(diff + u64(1) + u64(~0ULL) + sized("ab"), &base, "outside its buffer"));
}

TEST(Serialize, WrongBaseIsRefused) {
  const std::string diff = container(2, 1) + diffV1();
  const Snapshot right = read(bytesV0());
  EXPECT_TRUE(isRefused(diff, nullptr, "needs its prologue"));
  const Snapshot itself = read(diff, &right);
  EXPECT_TRUE(isRefused(diff, &itself, "is itself a diff"));

  std::vector<Snapshot> wrong(5, right);
  wrong[0].blobs.pop_back();
  wrong[1].blobs[0].address = DeviceAddress{0x6000};
  wrong[2].blobs[0].contents = makeContents("longer than eight");
  wrong[3].globals[0].name = "other";
  wrong[4].globals.clear();
  for (const Snapshot &base : wrong) {
    EXPECT_TRUE(isRefused(diff, &base, "wrong base"));
    EXPECT_THROW(epilogueFile(right, base, EpilogueFormat::Diff), std::invalid_argument);
  }
}

TEST(Serialize, OutputNeverOverwritesAndLeavesNoPartialFile) {
  const TemporaryDirectory directory;
  const std::string path = directory.path() + "/file";
  OutputFile(path).append("abandoned");
  EXPECT_FALSE(std::filesystem::exists(path));
  OutputFile(path).finish();
  EXPECT_THROW(OutputFile{path}, std::system_error);
  EXPECT_TRUE(std::filesystem::exists(path));
}

} // namespace
} // namespace mneme::test
