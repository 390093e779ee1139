//! Webhooks, the API and pages.
