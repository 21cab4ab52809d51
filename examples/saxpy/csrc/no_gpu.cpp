#include "gpu.h"

int cuda_version() { return 0; }

bool has_gpu() { return false; }

const char* saxpy_on_gpu(float, const std::vector<float>&, std::vector<float>&) {
  return "built without CUDA";
}
