"""Running a trained network quickly, on the CPU or a GPU."""
