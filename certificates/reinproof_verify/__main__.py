from reinproof_verify.cli import main

main()
