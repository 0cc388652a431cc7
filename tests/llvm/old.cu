// `scale` of app.cu without CUDA's headers, for a Clang that is too old to know the toolkit. Its
// bitcode stands in for that of LLNL's Mneme.
extern "C" __attribute__((device)) float __nv_floorf(float); // NOLINT: libdevice names them.
extern "C" __attribute__((device)) float __nv_sqrtf(float);  // NOLINT

__attribute__((device)) float bias;
static __attribute__((device)) int rounds;

__attribute__((global)) void configure(int count) { rounds = count; }

__attribute__((global)) void scale(const int *in, float *out, float factor) {
  const int i = (__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x()) +
                __nvvm_read_ptx_sreg_tid_x();
  const float step = __nv_floorf(__nv_sqrtf(static_cast<float>(in[i] % 1024)));
  out[i] = (static_cast<float>(8 * rounds) * step * factor) + bias;
}
