"""One module per `jfm` command. Each imports its heavy work only when it runs."""
