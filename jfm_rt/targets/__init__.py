"""Where targets come from: files, streamed lines, a leader glove, or a name."""
