// Says which instruction set this wheel was compiled for.
#include <Python.h>

#ifdef __AVX2__
#define INSTRUCTION_SET "avx2"
#else
#define INSTRUCTION_SET "baseline"
#endif

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", NULL, -1, NULL};

PyMODINIT_FUNC PyInit__cpu(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddStringMacro(module, INSTRUCTION_SET) < 0) Py_CLEAR(module);
  return module;
}
