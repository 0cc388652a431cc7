site_name: Mneme
site_description: Record and replay for GPU kernels
hooks: [scripts/doxygen_hook.py]
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - PyTorch tutorial: tutorial-pytorch.md
  - Tasks:
      - recording.md
      - programs.md
      - textures.md
      - hunting.md
      - records.md
      - verification.md
      - explaining.md
      - variants.md
      - launchers.md
      - sequences.md
      - triton.md
      - rules.md
      - checks.md
      - races.md
      - domain.md
      - tuning.md
      - llvm.md
      - replacing.md
      - gate.md
      - agents.md
  - Reference:
      - cli.md
      - results.md
      - python.md
      - cpp.md
      - performance.md
      - limits.md
  - Development:
      - Architecture: dev/architecture.md
      - Formats: dev/formats.md
      - Testing: dev/testing.md
      - dev/methods.md
      - dev/accuracy.md
validation:
  links:
    anchors: warn
