"""The decisions of the dispatcher, apart from any protocol."""
