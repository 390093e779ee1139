//! Reads a source tree: modules, inputs, affected projects, constraints and findings.
