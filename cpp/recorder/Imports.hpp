#pragma once

#include <string_view>

namespace mneme::recorder {

/// Makes the loaded objects that link `library`, by its soname, call `replacement` in place of its
/// `function`. Objects that are loaded later, and callers that use dlsym, are not affected.
void redirectImports(std::string_view library, std::string_view function, void *replacement);

} // namespace mneme::recorder
