"""What kernels run on: one interface, and the CPU, a GPU and the emulator behind it."""
