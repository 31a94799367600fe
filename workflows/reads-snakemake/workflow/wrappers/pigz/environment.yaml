channels:
  - conda-forge
  - nodefaults
dependencies:
  - pigz
