// An extension module that leaks what it is asked to.
// build leaky.so: gcc -O2 -g -shared -fPIC -I/usr/include/python3.11 $SOURCE -o $OUTPUT

#include <Python.h>

static void *volatile kept;

static PyObject *reserve(PyObject *module, PyObject *size) {
    kept = malloc(PyLong_AsSize_t(size));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"reserve", reserve, METH_O}, {}};
static PyModuleDef leaky = {PyModuleDef_HEAD_INIT, "leaky", NULL, -1, methods};

PyMODINIT_FUNC PyInit_leaky(void) { return PyModule_Create(&leaky); }
