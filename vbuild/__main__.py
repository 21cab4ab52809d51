from vbuild.cli import main

main()
