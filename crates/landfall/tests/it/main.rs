//! Conversations with the real binary, real Terraform and real git. Only GitHub is stood in for.

mod api;
mod bad_input;
mod browser;
mod bucket;
mod check;
mod daemon;
mod demo;
mod drift;
mod exec;
mod flags;
mod flags_for_runs;
mod github_app;
mod harness;
mod keys;
mod main_job;
mod migration;
mod notifications;
mod pages;
mod pages_at_scale;
mod policies;
mod postgres;
mod replicas;
mod sign_in;
mod stacks;
mod telemetry;
mod waiting;
