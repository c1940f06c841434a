# Train on each case's first rater alone. Validation and evaluation still use them all.
one_rater: true
