#pragma once

#include <string_view>

namespace mneme {

/// Calls a function that takes only numbers and pointers, and whose type no compiler has seen.
///
/// \param parameters A letter for each: those of Python's `struct` for the numbers, with `Q` for a
/// pointer, and `s` for the stream, which takes none of the `arguments`.
/// \throws std::invalid_argument for too many parameters, and whatever the function throws.
void callPlain(void (*function)(), std::string_view parameters, const void *const *arguments,
               void *stream);

} // namespace mneme
