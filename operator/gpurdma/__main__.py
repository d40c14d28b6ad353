from gpurdma.cli.app import main

main()
