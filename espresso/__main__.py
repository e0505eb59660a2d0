from espresso.cli import main

main(prog_name="espresso")
