"""The paper's experiments, on the data that could be had."""
