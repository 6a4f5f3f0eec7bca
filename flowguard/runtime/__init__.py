"""Compiling, spilling, threads, hashing, memory and signals: the only place for process tricks."""
