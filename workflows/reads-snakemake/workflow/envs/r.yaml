channels:
  - conda-forge
  - nodefaults
dependencies:
  - r-base
