"""An offline intrusion detector for packet captures and flow exports."""
