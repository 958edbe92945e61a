from rlbake.cli import main

main()
