//! All SQL: the work queue, pull requests, runs, locks, plans and logs.
