"""Race and crash agent workflows at their human approvals, and count the side effects."""
