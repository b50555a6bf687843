"""A pool of many machines and many users: its server, and a machine's way in and out."""
