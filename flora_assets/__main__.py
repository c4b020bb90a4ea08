from flora_assets.cli.app import main

main()
