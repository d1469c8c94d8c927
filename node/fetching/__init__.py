"""`hyoid fetch`: finds past studies in a PACS, and has them assessed for the console."""
