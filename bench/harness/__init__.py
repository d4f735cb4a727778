"""What the benchmarks share. Each of those is a program in the folder above."""
