"""What the server's own parts know of a standby. `lull.admin.failover` acts on it.

rules      who may serve, and when the record may change; no I/O
standing   this machine's copy of the record, on its disk
peers      calls to the other two machines
copies     the files that the standby must have, and how they get there
"""
