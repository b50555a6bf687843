from lull.commands import main

main()
