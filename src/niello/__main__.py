from niello.cli import main

main()
