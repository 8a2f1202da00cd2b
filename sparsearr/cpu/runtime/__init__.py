"""How CPU kernels run: compiling and caching them, their threads and their memory."""
