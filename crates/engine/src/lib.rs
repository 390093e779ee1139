//! The one place that decides what happens next.
