"""Recordings as their recorders wrote them: containers, adapters and the signals they yield."""
