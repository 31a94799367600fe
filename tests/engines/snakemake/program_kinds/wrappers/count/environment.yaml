channels:
  - conda-forge
  - nodefaults
dependencies:
  - coreutils
