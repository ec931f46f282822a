from mpishard.cli import main

main()
