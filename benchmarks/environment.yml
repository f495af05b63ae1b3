# Open MPI, a peer of the all-reduce. Neither building nor testing needs it.
name: podring-mpi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - openmpi=5.0.11
  - mpi4py=4.1.2
