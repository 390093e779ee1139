//! Mirrors, checkouts, the sandbox and workflow steps.
