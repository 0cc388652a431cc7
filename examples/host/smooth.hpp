#pragma once

/// Smooths a signal on the host vendor, and returns whether its sum was preserved.
bool smoothSignal();
