"""Problems, explanations, plans and proofs. No I/O and no clock."""
