#pragma once

// The results are small whole numbers, which no order of the operations rounds.
__device__ float shaped(int value) { return floorf(sqrtf(static_cast<float>(value % 1024))); }
