"""The kernels of the mutation test, each with rewrites that are right.

A body has one statement on a line. Its parameters are named after the members of `Data` in
programs/mutation.cu. A rewrite is a list of replacements in the body.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Subject:
    name: str
    parameters: str
    body: str
    rewrites: list
    #: A table in constant memory, which is mutated too.
    table: str = ""
    needs_gpu: bool = False


BACKWARDS = [("const int i = THREAD;", "const int i = 4095 - THREAD;")]
GUARDED = "const int i = THREAD;\nif (i >= n) return;\n"

SUBJECTS = [
    Subject(
        "axpy",
        "const float *a, const float *b, const float *bias, float *u, int n, float dt",
        GUARDED
        + """float x = a[i] * b[i];
        x -= bias[i];
        u[i] += x / dt;""",
        [
            BACKWARDS,
            [("a[i] * b[i]", "b[i] * a[i]")],
            [("u[i] += x / dt;", "const float old = u[i]; u[i] = x / dt + old;")],
        ],
    ),
    Subject(
        "stencil",
        "const float *a, float *out",
        """const int i = THREAD;
        const int x = i % 80;
        const int y = i / 80;
        if (x < 1 || x > 78) return;
        if (y < 1 || y > 48) return;
        float sum = a[i - 1] + a[i + 1];
        sum += a[i - 80] + a[i + 80];
        out[i] = 0.25f * sum - a[i];""",
        [
            BACKWARDS,
            [("a[i - 1] + a[i + 1]", "a[i + 1] + a[i - 1]"), ("0.25f * sum", "sum / 4")],
            [
                (
                    "const int i = THREAD;",
                    "const int t = THREAD, i = t < 4000 ? t % 50 * 80 + t / 50 : t;",
                )
            ],
        ],
    ),
    Subject(
        "rowSums",
        "const float *a, const float *b, float *sums",
        """const int i = THREAD;
        if (i >= 100) return;
        float sum = 0.0f;
        for (int k = 0; k < 40; ++k) {
          sum += a[i * 40 + k] / b[k];
        }
        sums[i] += sum;""",
        [
            BACKWARDS,
            [
                (
                    "for (int k = 0; k < 40; ++k) {",
                    "for (int j = 0; j < 40; j += 4) for (int k = j; k < j + 4; ++k) {",
                )
            ],
            [
                (
                    "for (int k = 0; k < 40; ++k) {",
                    "struct alignas(16) Four { float x[4]; } row[10]; for (int j = 0; j < 10; ++j) row[j] = ((const Four *)a)[i * 10 + j]; for (int k = 0; k < 40; ++k) {",
                ),
                ("a[i * 40 + k]", "row[k / 4].x[k % 4]"),
            ],
        ],
    ),
    Subject(
        "rowScan",
        "const int *keys, int *indices",
        """const int i = THREAD;
        if (i >= 125) return;
        int total = 0;
        for (int k = 0; k < 32; ++k) {
          indices[i * 32 + k] = total;
          total += keys[i * 32 + k];
        }""",
        [
            BACKWARDS,
            [("total += keys", "if (k < 31) total += keys")],
            [
                (
                    "for (int k = 0; k < 32; ++k) {",
                    "for (int k = 0; k < 32; ++k) total += keys[i * 32 + k]; for (int k = 31; k >= 0; --k) { total -= keys[i * 32 + k];",
                ),
                ("total;\n          total += keys[i * 32 + k];", "total;"),
            ],
        ],
    ),
    Subject(
        "product",
        "const float *a, const float *u, const float *bias, float *out",
        """const int i = THREAD;
        const int row = i / 60;
        const int column = i % 60;
        if (row >= 60) return;
        float sum = bias[column];
        for (int tile = 0; tile < 3; ++tile) {
          for (int k = tile * 20; k < tile * 20 + 20; ++k) {
            sum += a[row * 60 + k] * u[k * 60 + column];
          }
        }
        out[i] = sum;""",
        [
            BACKWARDS,
            [("tile < 3", "tile < 1"), ("k < tile * 20 + 20", "k < 60")],
            [
                ("row = i / 60", "column = i / 60"),
                ("column = i % 60", "row = i % 60"),
                ("row >= 60", "column >= 60"),
                ("out[i]", "out[row * 60 + column]"),
            ],
        ],
    ),
    Subject(
        "histogram",
        "const int *keys, int *counts, int n",
        GUARDED
        + """int bin = keys[i] / 12;
        if (bin > 63) bin = 63;
        atomicAdd(&counts[bin], 1);""",
        [
            BACKWARDS,
            [("if (bin > 63) bin = 63;", "bin = bin < 63 ? bin : 63;")],
            [
                (
                    "atomicAdd(&counts[bin], 1);",
                    "atomicAdd(&counts[bin], 3); atomicAdd(&counts[bin], -2);",
                )
            ],
        ],
    ),
    Subject(
        "scatter",
        "const float *a, const float *b, const int *order, float *out, int n",
        GUARDED
        + """const int to = order[i];
        if (to % 5 == 0) return;
        out[to] = 2.0f * a[i] + b[to];""",
        [BACKWARDS, [("2.0f * a[i]", "(a[i] + a[i])")], [("to % 5 == 0", "to / 5 * 5 == to")]],
    ),
    Subject(
        "sparseProduct",
        "const int *starts, const int *order, const float *a, const float *b, float *out",
        """const int i = THREAD;
        if (i >= 1000) return;
        float sum = 0.0f;
        for (int k = starts[i]; k < starts[i + 1]; ++k) {
          sum += a[k] * b[order[k]];
        }
        out[i] = sum;""",
        [
            BACKWARDS,
            [
                (
                    "int k = starts[i]; k < starts[i + 1];",
                    "int k = starts[i], end = starts[i + 1]; k != end;",
                )
            ],
            [("float sum = 0.0f;", "out[i] = 0; float &sum = out[i];")],
        ],
    ),
    Subject(
        "search",
        "const float *edges, const float *a, int *indices, int n",
        GUARDED
        + """const float key = 0.5f * a[i];
        int cell = 0;
        while (cell < 63 && edges[cell + 1] <= key) ++cell;
        indices[i] = cell;""",
        [
            [
                (
                    "while (cell < 63 && edges[cell + 1] <= key) ++cell;",
                    "for (int step = 32; step; step /= 2) if (edges[cell + step] <= key) cell += step;",
                )
            ],
            [
                (
                    "while (cell < 63 && edges[cell + 1] <= key) ++cell;",
                    "for (int k = 1; k < 64; ++k) cell += edges[k] <= key;",
                )
            ],
            [
                (
                    "while (cell < 63 && edges[cell + 1] <= key) ++cell;",
                    "for (cell = 63; cell > 0 && edges[cell] > key;) --cell;",
                )
            ],
        ],
    ),
    Subject(
        "push",
        "Particle *particles, const float *a, int n, float dt",
        GUARDED
        + """particles[i].v += a[i] / particles[i].mass;
        particles[i].x += dt * particles[i].v;
        if (particles[i].x >= 0.0f) return;
        particles[i].x = -particles[i].x;
        particles[i].wall += 1;""",
        [
            BACKWARDS,
            [
                (
                    "particles[i].wall += 1;",
                    "Particle whole = particles[i]; ++whole.wall; particles[i] = whole;",
                )
            ],
            [
                ("if (particles[i].x >= 0.0f) return;", "const bool hit = particles[i].x < 0.0f;"),
                ("= -particles[i].x;", "= hit ? -particles[i].x : particles[i].x;"),
                ("wall += 1", "wall += hit"),
            ],
        ],
    ),
    Subject(
        "convolve",
        "const float *a, const float *bias, float *out, int n",
        GUARDED
        + """float sum = bias[i];
        for (int k = 0; k < 4; ++k) {
          if (i + k < n) sum += taps[k] * a[i + k];
        }
        out[i] = sum > 0.0f ? sum : 0.0f;""",
        [
            BACKWARDS,
            [("taps[k]", "(k == 0 ? 0.5f : k == 1 ? 2.0f : k == 2 ? 0.25f : 4.0f)")],
            [("k < 4;", "k < 4 && i + k < n;"), ("if (i + k < n) sum", "sum")],
        ],
        table="CONSTANT float taps[4] = {0.5f, 2.0f, 0.25f, 4.0f};",
    ),
    Subject(
        "blockSum",
        "const int *keys, int *counts, int n",
        """__shared__ int part[256];
        const int i = THREAD;
        const int t = threadIdx.x;
        part[t] = i < n ? keys[i] : 0;
        __syncthreads();
        for (int half = 128; half > 0; half >>= 1) {
          if (t < half) part[t] += part[t + half];
          __syncthreads();
        }
        if (t == 0) counts[blockIdx.x] += part[0];""",
        [
            [
                ("half > 0", "half > 16"),
                (
                    "if (t == 0) counts[blockIdx.x] += part[0];",
                    "if (t >= 32) return; int sum = part[t]; for (int by = 16; by; by /= 2) sum += __shfl_down_sync(~0u, sum, by); if (t == 0) counts[blockIdx.x] += sum;",
                ),
            ],
            [("counts[blockIdx.x] += part[0]", "atomicAdd(&counts[blockIdx.x], part[0])")],
        ],
        needs_gpu=True,
    ),
    Subject(
        "blockScan",
        "const float *a, float *out, int n",
        """__shared__ float sums[256];
        const int i = THREAD;
        const int t = threadIdx.x;
        sums[t] = i < n ? a[i] : 0.0f;
        for (int by = 1; by < 256; by <<= 1) {
          __syncthreads();
          const float left = t >= by ? sums[t - by] : 0.0f;
          __syncthreads();
          sums[t] += left;
        }
        if (i < n) out[i] = sums[t];""",
        [
            [("const int t = threadIdx.x;", "const int t = i % 256;")],
            [("sums[t] += left;", "sums[t] = left + sums[t];")],
        ],
        needs_gpu=True,
    ),
    Subject(
        "tiledProduct",
        "const float *a, const float *u, float *out",
        """__shared__ float left[256];
        __shared__ float right[256];
        const int x = threadIdx.x % 16;
        const int y = threadIdx.x / 16;
        const int row = blockIdx.x / 4 * 16 + y;
        const int column = blockIdx.x % 4 * 16 + x;
        float sum = 0.0f;
        for (int tile = 0; tile < 3; ++tile) {
          left[y * 16 + x] = a[row * 48 + tile * 16 + x];
          right[y * 16 + x] = u[(tile * 16 + y) * 64 + column];
          __syncthreads();
          for (int k = 0; k < 16; ++k) {
            sum += left[y * 16 + k] * right[k * 16 + x];
          }
          __syncthreads();
        }
        out[row * 64 + column] = sum;""",
        [
            [
                ("right[y * 16 + x] =", "right[x * 16 + y] ="),
                ("right[k * 16 + x]", "right[x * 16 + k]"),
            ],
            [("left[y * 16 + k]", "a[row * 48 + tile * 16 + k]")],
        ],
        needs_gpu=True,
    ),
    Subject(
        "sharedHistogram",
        "const int *keys, int *counts, int n",
        """__shared__ int bins[64];
        const int i = THREAD;
        const int t = threadIdx.x;
        if (t < 64) bins[t] = 0;
        __syncthreads();
        if (i < n) atomicAdd(&bins[keys[i] % 64], 1);
        __syncthreads();
        if (t < 64) atomicAdd(&counts[t], bins[t]);""",
        [BACKWARDS, [("if (t < 64) atomicAdd", "if (t < 64 && bins[t]) atomicAdd")]],
        needs_gpu=True,
    ),
]
