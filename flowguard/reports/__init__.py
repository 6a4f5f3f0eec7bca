"""The result of a scan, and the formats that it can be written in."""
