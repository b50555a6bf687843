"""Mail about jobs. Facts become notices, notices become letters, and letters go out by SMTP.

`notices`, `pace` and `letters` are pure. `collector` follows the log into the `outbox`, and
`postman` empties it in a thread of its own, so a mail server that hangs stops nothing else.
"""
