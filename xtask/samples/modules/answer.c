/* A small Python extension. Build it with -DANSWER=N to get another number. */
#include <Python.h>

#ifndef ANSWER
#define ANSWER 42
#endif

static PyObject *value(PyObject *module, PyObject *unused) { return PyLong_FromLong(ANSWER); }

static PyMethodDef methods[] = {{"value", value, METH_NOARGS, "The answer."}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "answer", NULL, 0, methods};

PyMODINIT_FUNC PyInit_answer(void) { return PyModuleDef_Init(&definition); }
