from autograde.cli import main

main(prog_name="autograde")
