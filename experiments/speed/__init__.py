"""Benchmarks of time and memory. Each script in this folder is one, and its docstring says what it measures."""
