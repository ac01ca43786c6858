"""What a coordinator and its sites agree on and sign: the plan, the roster and the receipts."""
