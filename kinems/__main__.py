from kinems.cli.app import app

app(prog_name="kinems")
