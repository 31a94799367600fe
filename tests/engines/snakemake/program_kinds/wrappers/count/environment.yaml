channels:
  - conda-forge
dependencies:
  - coreutils
