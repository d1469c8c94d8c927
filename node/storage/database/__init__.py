"""Opens the database, in SQLite or PostgreSQL, and defines its tables."""
