from rltrain.tiny.reward import ANSWER_LENGTH, compute_score

__all__ = ["ANSWER_LENGTH", "compute_score"]
