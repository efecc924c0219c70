"""The `bench` command. Each subcommand imports what it needs when it runs, so `--help` stays quick."""
