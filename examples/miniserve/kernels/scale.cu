#include <cuda_runtime.h>

__global__ void multiply(double factor, double* value) { *value *= factor; }

// Returns 0 where there is no GPU to run on.
extern "C" int scale_on_gpu(double factor, double* value) {
  double* shared;
  if (cudaMallocManaged(&shared, sizeof *shared) != cudaSuccess) return 0;
  *shared = *value;
  multiply<<<1, 1>>>(factor, shared);
  int has_run = cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
  if (has_run) *value = *shared;
  cudaFree(shared);
  return has_run;
}
