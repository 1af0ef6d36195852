from skipjax.cli import main

main()
