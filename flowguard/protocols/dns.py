# This much of a DNS name fits in a packet's first 128 bytes on every common link, so features
# read no further, and a header-only capture scores like a whole one.
DNS_NAME_PREFIX = 48
