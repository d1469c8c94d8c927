"""hyoid cohort"""

import typer

app = typer.Typer(help="Make a training set from the archive and the record.", no_args_is_help=True)
