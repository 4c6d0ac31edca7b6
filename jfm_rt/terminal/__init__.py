"""The live panel and the keyboard."""
