#include <Python.h>

#include "gpu.h"

static bool read_floats(PyObject* list, std::vector<float>& values) {
  for (Py_ssize_t i = 0; i < PyList_Size(list) && !PyErr_Occurred(); ++i) {
    values.push_back(PyFloat_AsDouble(PyList_GetItem(list, i)));
  }
  return !PyErr_Occurred();
}

static PyObject* saxpy(PyObject*, PyObject* arguments) {
  float a;
  PyObject *xs, *ys;
  std::vector<float> x, y;
  if (!PyArg_ParseTuple(arguments, "fO!O!", &a, &PyList_Type, &xs, &PyList_Type, &ys) ||
      !read_floats(xs, x) || !read_floats(ys, y)) {
    return nullptr;
  }
  if (x.size() != y.size()) return PyErr_Format(PyExc_ValueError, "x and y differ in length");
  if (!has_gpu()) {
    for (size_t i = 0; i < x.size(); ++i) y[i] = a * x[i] + y[i];
  } else if (const char* error = saxpy_on_gpu(a, x, y)) {
    return PyErr_Format(PyExc_RuntimeError, "CUDA: %s", error);
  }
  PyObject* result = PyList_New(y.size());
  for (size_t i = 0; result && i < y.size(); ++i) {
    PyList_SetItem(result, i, PyFloat_FromDouble(y[i]));
  }
  return result;
}

static PyObject* device(PyObject*, PyObject*) {
  return PyUnicode_FromString(has_gpu() ? "cuda" : "cpu");
}

static PyMethodDef methods[] = {
    {"saxpy", saxpy, METH_VARARGS, nullptr},
    {"device", device, METH_NOARGS, "Where saxpy() runs: 'cuda' or 'cpu'."},
    {},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__core() {
  PyObject* module = PyModule_Create(&definition);
  if (module) PyModule_AddIntConstant(module, "CUDA_VERSION", cuda_version());
  return module;
}
