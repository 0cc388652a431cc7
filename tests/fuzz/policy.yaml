Default: &loose {Threshold: 1e-6, ThresholdKind: relative}
Tags:
  out: {<<: [*loose], Norm: linf}
Addresses:
  0x7fbfd8a97000: {DType: f64}
  0x7fbfd8a97000+0x0d: {DType: bf16, Threshold: .inf}
Arguments:
  arg1: {Rtol: 1e-6, Atol: 0, Unordered: yes}
  arg0: {Ignore: true, DType: f8e4m3}
