"""Try the user's code in a child process, for `check`. That process imports neither torch nor verl on its own."""
