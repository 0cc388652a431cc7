// A static kernel with the name of another in the same program.
static __global__ void namesake(int *x) { *x += 100; }

void launchOtherNamesake(int *x, cudaStream_t stream) { namesake<<<1, 1, 0, stream>>>(x); }
