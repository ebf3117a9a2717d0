from jclf.cli.app import main

main()
