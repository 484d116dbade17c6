"""Episodes in one convention, their names, and selections of them. Every job reads through these."""
