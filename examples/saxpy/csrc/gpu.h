#pragma once

#include <vector>

// The CUDA release that this was built with, such as 12090. Without CUDA, 0.
int cuda_version();

bool has_gpu();

// y = a * x + y. Returns what went wrong, or null.
const char* saxpy_on_gpu(float a, const std::vector<float>& x, std::vector<float>& y);
