"""The `jfm` command, importers, reports and benchmarks."""
