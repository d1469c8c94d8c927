"""Keys, the encrypted spool and the ledger."""
