"""Scripts that rlboot runs as child processes, because they import Ray or torch.

Each stands alone, and ends by printing `ANSWER ` and one line of JSON.
"""
