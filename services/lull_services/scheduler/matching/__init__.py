"""Decides which job starts where. Start with `matchmaker`.

Idle jobs that every machine judges alike form one of the `job_classes`, and the classes are served
in `fair_order` by their users' `shares`. Each class has a `search` through the desktops' `offers`,
which the `offer_index` keeps sorted. The `chooser` takes the first class whose search finds room.
If a cluster has many distinct jobs, `waiting` queues only a window of them, and the `lookahead`
finds runnable jobs beyond that window.
"""
