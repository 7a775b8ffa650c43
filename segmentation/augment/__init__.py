"""Changes drawn afresh for each training sample."""
