"""The queues in the database: studies to analyse, and results to deliver."""
