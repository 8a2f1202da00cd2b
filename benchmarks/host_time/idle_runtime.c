// Stand-ins for the CUDA runtime and driver. Memory is the host's, and nothing is launched or copied.
#include <Python.h>
#include <stdint.h>
#include <string.h>

long launches, transfers, waits;
// A launch copies this many bytes of each of its arguments to `arguments`, up to the first 0.
int argument_sizes[64];
char arguments[4096];

// The type of cupy_backends.cuda.api.driver.launchKernel.
PyObject* launch(intptr_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                 unsigned block_y, unsigned block_z, unsigned shared, intptr_t stream, void** values) {
  for (int i = 0, at = 0; argument_sizes[i]; at += argument_sizes[i++])
    memcpy(arguments + at, values[i], argument_sizes[i]);
  ++launches;
  Py_RETURN_NONE;
}

// Only copies to and from the host count.
PyObject* transfer(intptr_t target, intptr_t source, size_t size, int kind) {
  transfers += kind == 1 || kind == 2;
  Py_RETURN_NONE;
}

PyObject* synchronize() { ++waits; Py_RETURN_NONE; }
PyObject* none() { Py_RETURN_NONE; }
PyObject* success() { return PyLong_FromLong(0); }
PyObject* properties() { return Py_BuildValue("{s:i}", "warpSize", 32); }
int zero() { return 0; }
int one() { return 1; }
int device_memory() { return 2; }
int version() { return 13000; }
int major_version() { return 13; }
intptr_t handle() { static intptr_t last; return last += 64; }
intptr_t allocate(size_t size) { return (intptr_t)aligned_alloc(512, (size + 1023) / 512 * 512); }

// An H100: sm_90, with 132 multiprocessors.
int attribute(int which) { return which == 75 ? 9 : which == 76 ? 0 : which == 16 ? 132 : 1024; }
