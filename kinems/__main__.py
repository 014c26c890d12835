from kinems.cli.app import main

main()
