"""hyoid users"""

import typer

app = typer.Typer(help="Say who may log in to the console.", no_args_is_help=True)
