# The tools come from the environment that scripts/test makes, so their versions are CI's.
exclude: ^tests/fixtures/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: build/venv/bin/ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: build/venv/bin/ruff format
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: build/venv/bin/mypy
        language: system
        files: ^python/
        pass_filenames: false
      - id: clang-format
        name: clang-format
        entry: build/venv/bin/clang-format -i
        language: system
        files: \.(cpp|hpp|cuh?)$
