from threshold_tasks.cli import main

main()
