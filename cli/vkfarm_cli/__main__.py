from vkfarm_cli.main import main

main()
