# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True
# These are the same kernels, which pyproject.toml compiles a second time with AVX2.
include "_kernels.pyx"
