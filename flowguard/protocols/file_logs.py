"""`file_type` from Zeek's files.log and Suricata's fileinfo events, which tell it from a file's content."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.files import FILE_TYPE, NO_FILE, FileKind, file_types, kinds_of_media_types
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays, FlowRecords, SideLog
from flowguard.protocols.patterns import first_matched, matches

FILE_KIND = "file_kind"  # in a flow's records

# How libmagic's descriptions begin, or what they hold. The first that matches counts.
_DESCRIPTIONS = {
    FileKind.WINDOWS_EXECUTABLE: r"^(?:PE32|MS-DOS executable)",
    FileKind.LINUX_EXECUTABLE: r"^ELF ",
    FileKind.MACOS_EXECUTABLE: r"^Mach-O",
    FileKind.JAVA_EXECUTABLE: r"^(?:Java archive|compiled Java)",
    FileKind.INSTALLER: r"^(?:Microsoft Cabinet|Debian binary|RPM|xar |Android package)|MSI Installer",
    FileKind.DOCUMENT: r"^(?:PDF|Rich Text|Composite Document|Microsoft (?:Word|Excel|PowerP|OOXML)|OpenDoc)",
    FileKind.ARCHIVE: r"^[\w -]*(?:archive|compressed data)",
    FileKind.SCRIPT: r"^[^,]*(?:(?:shell|PHP|Perl|Python|Ruby) script|batch file|Windows shortcut)",
    FileKind.IMAGE: r"^(?:PNG|JPEG|GIF|TIFF|MS Windows icon)|Web/P",
    FileKind.MEDIA: r"^(?:RIFF|Ogg|Audio|FLAC|ISO Media|WebM|Matroska|Macromedia|Web Open Font|TrueType)",
    FileKind.CERTIFICATE: r"^Certificate",
    FileKind.HTML: r"^HTML",
    FileKind.TEXT: r"text|^JSON",
}


def _from_zeek(row: Arrays) -> Arrays:
    """An error page is no download, and this log does not tell one. So of HTTP, text is left to http.log."""
    kinds = kinds_of_media_types(row["type"])
    downloaded = matches(row["source"], "^HTTP$") & matches(row["uploaded"], "^[Ff]")
    carried = (downloaded | matches(row["source"], "^FTP_DATA$")) & (kinds > FileKind.HTML)
    return {FILE_KIND: pa.array(np.where(carried | matches(row["source"], "^SMB$"), kinds, NO_FILE))}


def _from_eve(event: Arrays) -> Arrays:
    """An event does not say which way its file went, but the length that it gives is the response's."""
    named = first_matched(event["magic"], {kind.name: pattern for kind, pattern in _DESCRIPTIONS.items()})
    kinds = np.asarray(pc.index_in(named, pa.array(FileKind.__members__)).fill_null(-1)) + FileKind.TEXT
    is_response = np.asarray(pc.equal(event["size"], event["length"]).fill_null(False))
    downloaded = (is_response | matches(event["method"], "^GET$")) & matches(event["status"], "^2")
    carried = matches(event["protocol"], "^ftp-data$") & (kinds > FileKind.HTML)
    counts = downloaded | carried | matches(event["protocol"], "^smb$")
    return {FILE_KIND: pa.array(np.where(counts, kinds, NO_FILE).astype(np.uint8))}


def merge_files(records: FlowRecords) -> Arrays:
    if FILE_KIND not in records:
        return {}
    types = file_types(
        np.maximum.reduceat(np.asarray(records.column(FILE_KIND).fill_null(0)), records.firsts)
    )
    if FILE_TYPE.name in records:
        types = pc.coalesce(types, records.first_stated(FILE_TYPE.name))
    return {FILE_TYPE.name: types}


LOGS = (
    SideLog(
        "zeek",
        "files",
        {"type": "mime_type", "source": "source", "uploaded": "is_orig"},
        _from_zeek,
        transport=TCP,
        addressed=False,  # before Zeek 5.1
        signatures=("seen_bytes",),
    ),
    SideLog(
        "eve",
        "fileinfo",
        {
            "magic": "fileinfo.magic",
            "size": "fileinfo.size",
            "protocol": "app_proto",
            "method": "http.http_method",
            "status": "http.status",
            "length": "http.length",
        },
        _from_eve,
        numbers=("size", "length"),
        needs="magic",
    ),
)
