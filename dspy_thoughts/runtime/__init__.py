"""One model call: its budget, its turn, the reply cache, retries, deadlines and counts."""
