"""Archives, built in memory from a mapping of names to contents."""

import bz2
import gzip
import hashlib
import hmac
import io
import lzma
import struct
import tarfile
import zipfile
import zlib

import pyarrow as pa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def zipped(files, method=zipfile.ZIP_DEFLATED, target=io.BytesIO):
    with zipfile.ZipFile(buffer := target(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, layout=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=layout) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zip_crypto(content, password):
    """APPNOTE 6.1. Gives the method, the checksum, the extra field and the stored bytes."""
    keys = [0x12345678, 0x23456789, 0x34567890]

    def crc(value, byte):
        return zlib.crc32(bytes([byte]), value ^ 0xFFFFFFFF) ^ 0xFFFFFFFF

    def update(byte):
        keys[0] = crc(keys[0], byte)
        keys[1] = ((keys[1] + (keys[0] & 0xFF)) * 134775813 + 1) & 0xFFFFFFFF
        keys[2] = crc(keys[2], keys[1] >> 24)

    for byte in password:
        update(byte)
    checksum, stored = zlib.crc32(content), bytearray()
    for byte in bytes(11) + bytes([checksum >> 24]) + zlib.compress(content, wbits=-15):
        stored.append(byte ^ ((keys[2] | 2) * ((keys[2] | 2) ^ 1) >> 8) & 0xFF)
        update(byte)
    return zipfile.ZIP_DEFLATED, checksum, b"", bytes(stored)


def aes(content, password):
    """WinZip's AE-2, with a key of 256 bits."""
    salt, packed = bytes(16), zlib.compress(content, wbits=-15)
    keys = hashlib.pbkdf2_hmac("sha1", password, salt, 1000, 66)
    counters = b"".join((block + 1).to_bytes(16, "little") for block in range(len(packed) // 16 + 1))
    pad = Cipher(algorithms.AES(keys[:32]), modes.ECB()).encryptor().update(counters)
    hidden = bytes(one ^ other for one, other in zip(packed, pad, strict=False))
    extra = struct.pack("<HHH2sBH", 0x9901, 7, 2, b"AE", 3, zipfile.ZIP_DEFLATED)
    return 99, 0, extra, salt + keys[64:] + hidden + hmac.digest(keys[32:64], hidden, "sha1")[:10]


def encrypted(files, cipher, password=b"infected"):
    body = directory = b""
    for name, content in files.items():
        method, checksum, extra, stored = cipher(content, password)
        sizes = (len(stored), len(content), len(name), len(extra))
        common = struct.pack("<HHH4xIIIHH", 20, 1, method, checksum, *sizes)
        directory += b"PK\1\2\x14\0" + common + struct.pack("<10xI", len(body)) + name.encode() + extra
        body += b"PK\3\4" + common + name.encode() + extra + stored
    return (
        body + directory + struct.pack("<4s4xHHII2x", b"PK\5\6", *[len(files)] * 2, len(directory), len(body))
    )


def gzip_in_pieces(content):
    return b"".join(gzip.compress(content[at : at + 5120], 1) for at in range(0, len(content), 5120))


PACKERS = {
    "zip": zipped,
    "stored zip from a pipe": lambda files: zipped(files, zipfile.ZIP_STORED, Pipe),
    "zip from a pipe": lambda files: zipped(files, target=Pipe),
    "ZipCrypto": lambda files: encrypted(files, zip_crypto),
    "AES": lambda files: encrypted(files, aes),
    "tar": tarred,
    "GNU tar.gz": lambda files: gzip.compress(tarred(files, tarfile.GNU_FORMAT), 1),
    "tar.gz in pieces": lambda files: gzip_in_pieces(tarred(files)) + bytes(100),
    "tar.xz": lambda files: lzma.compress(tarred(files), preset=0),
    "tar.bz2": lambda files: bz2.compress(tarred(files), 1),
    "tar.zst": lambda files: pa.compress(tarred(files), "zstd", asbytes=True),
}
