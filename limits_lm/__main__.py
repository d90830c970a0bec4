from limits_lm.cli.main import main

main()
