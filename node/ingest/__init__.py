"""The listener: it receives instances and puts them in the spool."""
