"""What exists and what is trusted: policies, tokens, keys, bases and releases."""
