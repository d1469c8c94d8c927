"""The hospital's key, the encrypted spool, the database and the queues in it."""
