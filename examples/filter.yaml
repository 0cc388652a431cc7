# mneme record --filter-config filter.yaml -- ./app
recording:
  defaults:
    skip: 0
    every: 1
    max_records: 1
    ranks: [0, 2]
  kernel_overrides:
    # The sixth launch of foo.
    - match:
        demangled_regex: "^foo\\("
      skip: 5
    # Launches 1, 11 and 21 of bar, counting from 0, if their configurations differ.
    - match:
        demangled_regex: "^bar\\("
      skip: 1
      every: 10
      max_records: 3
