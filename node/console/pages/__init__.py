"""The console's pages. Each module has one router, which server.py includes."""
