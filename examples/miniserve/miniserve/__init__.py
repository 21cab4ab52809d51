from miniserve_kernels import HAS_CUDA, scale

from miniserve._cpu import INSTRUCTION_SET

__all__ = ["HAS_CUDA", "INSTRUCTION_SET", "scale"]
