"""Delimited text, JSON and Parquet, as blocks of rows under the file's own column names."""
