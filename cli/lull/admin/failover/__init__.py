"""A standby server and a witness. `lull_services.storage.standby.rules` says why it is safe.

enrolment     invites the two machines, sets them up, and goes back to one server
guard         the process on each of the three that follows the rules
own_redis     opens, closes and repoints this server's Redis
sentinel      runs Redis Sentinel while the standby may take over
peer_service  answers the other machines: the record, and files for the standby
mirror        keeps the standby's files up to date
views         keeps the history and the bills up to date on the standby
"""
