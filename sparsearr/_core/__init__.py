"""The values that operations work on, their geometry, and the checks of arguments.

Only this package touches the private fields of `Grid`, `SparseTensor` and `KernelMap`. The layers above use
the functions of `internal`.
"""
