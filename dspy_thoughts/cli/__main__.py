from dspy_thoughts.cli import main

main()
