"""How CUDA kernels run: importing CuPy, reading the `.cu` files, compiling and launching."""
