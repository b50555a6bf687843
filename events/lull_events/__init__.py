"""The protocol between clients, desktops and the server. Internal: import `lull` instead."""
