channels:
  - conda-forge
dependencies:
  - pigz
