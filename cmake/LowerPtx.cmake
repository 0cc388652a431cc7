# Rewrites the header of the file `ptx`, so that CUDA 12 compiles it, and for Volta too. nvcc 13
# writes no such header itself. tests/python/test_cuda12.py shows that the code needs nothing newer.
file(READ "${ptx}" text)
string(REGEX REPLACE "\n\\.version [0-9.]+\n\\.target sm_75\n" "\n.version 7.8\n.target sm_70\n"
       text "${text}")
# This hint to the optimiser is newer than that header.
string(REGEX REPLACE "\t\\.pragma \"used_bytes_mask [0-9]+\";\n" "" text "${text}")
file(WRITE "${ptx}" "${text}")
