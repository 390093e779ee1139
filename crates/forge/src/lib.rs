//! Turns a code host's webhooks into events, and messages into its API calls.
