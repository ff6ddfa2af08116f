"""The dispatcher's HTTP interface."""
