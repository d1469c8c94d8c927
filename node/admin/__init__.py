"""What an administrator runs: checks, backups, key rotation and logins."""
