from rltrain.trl.rewards import digits, final_answer

__all__ = ["digits", "final_answer"]
