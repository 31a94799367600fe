channels:
  - conda-forge
dependencies:
  - r-base
