site_name: Mneme
site_description: Record and replay for GPU kernels
hooks: [scripts/doxygen_hook.py]
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - PyTorch tutorial: tutorial-pytorch.md
  - Recording: recording.md
  - Origins: origins.md
  - Hunting a NaN or a fault: hunting.md
  - Small records: small-records.md
  - Real programs: programs.md
  - Clusters: clusters.md
  - Replay and verification: verification.md
  - Arguments and places: arguments.md
  - Tolerances and rules: rules.md
  - Edited kernels: variants.md
  - Your program's own build: own-build.md
  - Triton and Python: triton.md
  - Checks: checks.md
  - Tuning: tuning.md
  - LLVM pipelines: llvm.md
  - Replaying on another GPU: other-gpus.md
  - Running with a replacement: replacing.md
  - A regression gate: gate.md
  - Exporting: exporting.md
  - Command line: cli.md
  - Python: python.md
  - C++: cpp.md
  - Performance: performance.md
  - Troubleshooting: troubleshooting.md
  - Glossary: glossary.md
  - Limits: limits.md
  - Development:
      - Architecture: dev/architecture.md
      - Formats: dev/formats.md
      - Testing: dev/testing.md
validation:
  links:
    anchors: warn
