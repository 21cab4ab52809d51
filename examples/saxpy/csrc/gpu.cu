#include <cuda_runtime.h>

#include "gpu.h"

__global__ void saxpy_kernel(size_t count, float a, const float* x, float* y) {
  size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] = a * x[i] + y[i];
}

int cuda_version() { return CUDART_VERSION; }

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

const char* saxpy_on_gpu(float a, const std::vector<float>& x, std::vector<float>& y) {
  const size_t count = x.size(), bytes = count * sizeof(float);
  if (count == 0) return nullptr;
  float* both = nullptr;
  cudaError_t status = cudaMalloc(&both, 2 * bytes);
  if (!status) status = cudaMemcpy(both, x.data(), bytes, cudaMemcpyHostToDevice);
  if (!status) status = cudaMemcpy(both + count, y.data(), bytes, cudaMemcpyHostToDevice);
  if (!status) {
    saxpy_kernel<<<(count + 255) / 256, 256>>>(count, a, both, both + count);
    status = cudaGetLastError();
  }
  if (!status) status = cudaMemcpy(y.data(), both + count, bytes, cudaMemcpyDeviceToHost);
  cudaFree(both);
  return status ? cudaGetErrorString(status) : nullptr;
}
