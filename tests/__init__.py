import os

# Tests start hundreds of processes, and without bytecode each would compile all the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
