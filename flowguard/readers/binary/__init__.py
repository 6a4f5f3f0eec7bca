"""NetFlow, IPFIX, sFlow and nfcapd: binary flow records, decoded into tables for the export reader."""
