"""Reading memory in compiled code."""

from flowguard.runtime.compiling import machine_code

# Given an array and a place in it: an integer of so many bits, big- or little-endian.
# Reading outside the array raises IndexError.
u8, be16, be32, be64 = (machine_code("load", size, "big") for size in (1, 2, 4, 8))
le16, le32 = (machine_code("load", size, "little") for size in (2, 4))

# Start loading a row into the processor's cache. A hint only, which is harmless wherever it points.
prefetch = machine_code("prefetch")

# Given a target and a source, which may overlap: copy as many bytes as both hold, and give their number.
copy_bytes = machine_code("copy")

# Given bytes and a value: how many come before the first that has it. All of them, if none has.
bytes_before = machine_code("find")

# Given two uint64: the halves of their whole product, XORed.
folded_product = machine_code("fold")
