#include <Python.h>

#ifdef WITH_CUDA
#define HAS_CUDA Py_True
int scale_on_gpu(double factor, double* value);
#else
#define HAS_CUDA Py_False
static int scale_on_gpu(double factor, double* value) { return 0; }
#endif

static PyObject* scale(PyObject* self, PyObject* arguments) {
  double factor, value;
  if (!PyArg_ParseTuple(arguments, "dd", &factor, &value)) return NULL;
  return PyFloat_FromDouble(scale_on_gpu(factor, &value) ? value : factor * value);
}

static PyMethodDef methods[] = {{"scale", scale, METH_VARARGS, "factor * value"}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "miniserve_kernels", NULL, -1, methods};

PyMODINIT_FUNC PyInit_miniserve_kernels(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddObjectRef(module, "HAS_CUDA", HAS_CUDA) < 0) Py_CLEAR(module);
  return module;
}
