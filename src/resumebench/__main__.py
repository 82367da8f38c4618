from resumebench.orchestrator.cli import main

main()
