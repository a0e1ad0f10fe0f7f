"""The `coffea-recast` command. Heavy libraries load only once a command runs."""
