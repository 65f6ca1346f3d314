"""Runs CUDA on a CPU, and checks each access and barrier."""
