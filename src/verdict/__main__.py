from verdict.entrypoints.cli import main

main()
