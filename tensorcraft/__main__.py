from tensorcraft.cli import main

main(prog_name="tensorcraft")
