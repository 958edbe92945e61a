from rlboot.cli import main

main()
