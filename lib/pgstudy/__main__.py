from pgstudy.cli import main

main()
