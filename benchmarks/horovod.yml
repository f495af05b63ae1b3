# Horovod, a peer of `python -m benchmarks`. Its build needs an older Python and PyTorch, and MPICH,
# so it shares an environment neither with podring nor with Open MPI.
name: podring-horovod
channels:
  - conda-forge
  - nodefaults
dependencies:
  - horovod=0.28.1=cpu_mpi_mpich*
  - pytorch=2.1.2=cpu_mkl*
  - numpy=1.26.4
  - libblas=*=*mkl
