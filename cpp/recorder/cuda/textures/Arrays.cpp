#include "recorder/cuda/textures/Arrays.hpp"

#include <algorithm>
#include <cstring>

namespace mneme::recorder::cuda {
namespace {

/// Linux maps nothing here by itself. Its bottom-up layout starts at 0x2AAAAAAAB000, and with an
/// unlimited stack its top-down one starts at 0x155555556000.
constexpr std::uint64_t HomeOfArrays = std::uint64_t{0x277D} << 32;
constexpr std::uint64_t EndOfArrays = std::uint64_t{0x2A} << 40;
/// Arrays start at multiples of this, and lie at least this far apart.
constexpr std::uint64_t ArraySpacing = std::uint64_t{64} << 10;

/// A level as a record has it.
struct Rows {
  explicit Rows(const CUDA_ARRAY3D_DESCRIPTOR &level)
      : size(level.Width * texelSizeOf(level.Format, level.NumChannels)),
        perSlice(std::max<std::size_t>(level.Height, 1)),
        totalSize(size * perSlice * std::max<std::size_t>(level.Depth, 1)) {}

  std::size_t size;
  std::size_t perSlice;
  std::size_t totalSize;
};

Array::Level levelOf(const Driver &driver, CUarray handle) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver sets it.
  Array::Level level{.handle = handle, .descriptor = {}};
  MNEME_CUDA_CALL(driver, cuArray3DGetDescriptor, &level.descriptor, handle);
  return level;
}

const char *obstacleTo(const CUDA_ARRAY3D_DESCRIPTOR &array) {
  if ((array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0)
    return "a sparse array, or one with deferred mapping";
  if (texelSizeOf(array.Format, array.NumChannels) == 0)
    return "an array in a video or block-compressed format";
  return nullptr;
}

/// The driver copies only whole texels, so this takes whole rows and keeps a part of them.
void readLevel(const Driver &driver, const Array::Level &level, std::size_t start, std::size_t stop,
               char *destination) {
  const Rows rows(level.descriptor);
  const std::size_t first = start / rows.size;
  const std::size_t end = (stop + rows.size - 1) / rows.size;
  std::vector<char> bytes((end - first) * rows.size);
  CUDA_MEMCPY3D copy{}; // NOLINT(bugprone-invalid-enum-default-initialization): set below.
  copy.srcMemoryType = CU_MEMORYTYPE_ARRAY;
  copy.srcArray = level.handle;
  copy.dstMemoryType = CU_MEMORYTYPE_HOST;
  copy.WidthInBytes = copy.dstPitch = rows.size;
  copy.Depth = 1;
  for (std::size_t row = first; row < end; row += copy.Height) {
    copy.srcY = row % rows.perSlice;
    copy.srcZ = row / rows.perSlice;
    copy.Height = copy.dstHeight = std::min(end - row, rows.perSlice - copy.srcY);
    copy.dstHost = &bytes[(row - first) * rows.size];
    MNEME_CUDA_CALL(driver, cuMemcpy3D, &copy);
  }
  std::memcpy(destination, &bytes[start % rows.size], stop - start);
}

} // namespace

std::size_t texelSizeOf(CUarray_format format, unsigned channels) {
  switch (format) {
  case CU_AD_FORMAT_UNSIGNED_INT8:
  case CU_AD_FORMAT_SIGNED_INT8:
    return channels;
  case CU_AD_FORMAT_UNSIGNED_INT16:
  case CU_AD_FORMAT_SIGNED_INT16:
  case CU_AD_FORMAT_HALF:
    return std::size_t{2} * channels;
  case CU_AD_FORMAT_UNSIGNED_INT32:
  case CU_AD_FORMAT_SIGNED_INT32:
  case CU_AD_FORMAT_FLOAT:
    return std::size_t{4} * channels;
  case CU_AD_FORMAT_UNORM_INT_101010_2:
    return 4;
  default:
    break;
  }
  if (format < CU_AD_FORMAT_UNORM_INT8X1 || format > CU_AD_FORMAT_SNORM_INT16X4)
    return 0;
  // These come in runs of one, two and four channels, of 8 bits and of 16 in turn.
  const unsigned number = format - CU_AD_FORMAT_UNORM_INT8X1;
  return std::size_t{1} << ((number % 3) + (number / 3 % 2));
}

void Arrays::created(CUcontext context, CUarray handle) {
  add(handle, {.context = context, .levels = {levelOf(*driver_, handle)}, .isMipmapped = false});
}

// The driver makes fewer levels than were asked for if the array is too small for them.
void Arrays::created(CUcontext context, CUmipmappedArray handle, unsigned mostLevels) {
  Array array{.context = context, .levels = {}, .isMipmapped = true};
  for (unsigned number = 0; number < std::max(mostLevels, 1U); ++number) {
    CUarray level = nullptr;
    if (driver_->cuMipmappedArrayGetLevel(&level, handle, number) != CUDA_SUCCESS)
      break;
    array.levels.push_back(levelOf(*driver_, level));
  }
  if (!array.levels.empty())
    add(handle, std::move(array));
}

void Arrays::add(const void *handle, Array array) {
  array.obstacle = obstacleTo(array.levels.front().descriptor);
  std::uint64_t size = 0;
  for (const Array::Level &level : array.levels)
    size += Rows(level.descriptor).totalSize;
  const std::scoped_lock lock(mutex_);
  DeviceAddress start{HomeOfArrays};
  for (const auto &[address, other] : byAddress_) {
    if (start + size + ArraySpacing <= address)
      break;
    start = other->extent.end + (ArraySpacing + (-toInteger(other->extent.end) % ArraySpacing));
  }
  if (array.obstacle == nullptr)
    array.extent = {.begin = start, .end = start + size};
  const auto kept = std::make_shared<const Array>(std::move(array));
  parts_[handle] = {.array = kept, .level = std::nullopt};
  if (kept->obstacle == nullptr)
    byAddress_[start] = kept;
}

void Arrays::levelTaken(CUmipmappedArray whole, unsigned level, CUarray handle) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = parts_.find(whole); known != parts_.end())
    parts_[handle] = {.array = known->second.array, .level = level};
}

void Arrays::forget(const std::function<bool(const Array &)> &isGone) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(parts_, [&](const auto &each) { return isGone(*each.second.array); });
  std::erase_if(byAddress_, [&](const auto &each) { return isGone(*each.second); });
}

void Arrays::destroyed(const void *handle) {
  if (const Part part = find(handle); part.array && !part.level)
    forget([&](const Array &each) { return &each == part.array.get(); });
}

void Arrays::contextDestroyed(CUcontext context) {
  forget([&](const Array &each) { return each.context == context; });
}

Arrays::Part Arrays::find(const void *handle) const {
  const std::scoped_lock lock(mutex_);
  const auto known = parts_.find(handle);
  return known == parts_.end() ? Part{} : known->second;
}

bool Arrays::mayHold(DeviceAddress address) {
  return HomeOfArrays <= toInteger(address) && toInteger(address) < EndOfArrays;
}

void Arrays::read(Extent piece, char *destination) const {
  std::unique_lock lock(mutex_);
  const auto above = byAddress_.upper_bound(piece.begin);
  const auto array = above == byAddress_.begin() ? nullptr : std::prev(above)->second;
  lock.unlock();
  if (!array || array->extent.end < piece.end)
    throw std::runtime_error("a CUDA array that it uses was destroyed");
  DeviceAddress start = array->extent.begin;
  for (const Array::Level &level : array->levels) {
    const DeviceAddress end = start + Rows(level.descriptor).totalSize;
    const DeviceAddress from = std::max(start, piece.begin);
    if (const DeviceAddress to = std::min(end, piece.end); from < to)
      readLevel(*driver_, level, from - start, to - start, destination + (from - piece.begin));
    start = end;
  }
}

} // namespace mneme::recorder::cuda
