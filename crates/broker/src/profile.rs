//! What a provider says about itself, which is the same for every process of it.

use std::io;

use crate::{
    grpc::{self, Reply},
    process::Process,
    protobuf::fields,
};

pub const IDENTITIES: &str = "GetResourceIdentitySchemas";

// Field numbers, the same in protocols 5 and 6.
const SCHEMA_DIAGNOSTICS: u64 = 4;
const SCHEMA_CAPABILITIES: u64 = 6;
const CAPABILITY_SCHEMA_OPTIONAL: u64 = 2;
const IDENTITY_DIAGNOSTICS: u64 = 2;

pub struct Profile {
    pub protocol: u8,
    pub schema: Reply,
    pub identities: Reply,
    /// Older providers work only after each of their processes has been asked for its schema.
    pub must_be_asked: bool,
}

impl Profile {
    /// Fails if the provider has anything to report, even a warning: that is for Terraform to hear from it directly.
    pub async fn ask(process: &Process) -> io::Result<Self> {
        let schema = process.ask(schema_method(process.protocol)).await?;
        let identities = process.ask(IDENTITIES).await?;
        let clean = |reply, diagnostics| {
            Reply::message(reply)
                .and_then(fields)
                .filter(|fields| fields.iter().all(|(number, _)| *number != diagnostics))
        };
        let identities_are_clean = identities.has_status(grpc::UNIMPLEMENTED)
            || clean(&identities, IDENTITY_DIAGNOSTICS).is_some();
        let problem = || io::Error::other("the provider reported a problem with its schema");
        if !identities_are_clean {
            return Err(problem());
        }
        let parts = clean(&schema, SCHEMA_DIAGNOSTICS).ok_or_else(problem)?;
        let capabilities = parts
            .into_iter()
            .find(|(number, _)| *number == SCHEMA_CAPABILITIES);
        let capabilities = capabilities
            .and_then(|(_, message)| fields(message))
            .unwrap_or_default();
        let must_be_asked = !capabilities.contains(&(CAPABILITY_SCHEMA_OPTIONAL, &[1]));
        Ok(Self {
            protocol: process.protocol,
            schema,
            identities,
            must_be_asked,
        })
    }
}

pub fn schema_method(protocol: u8) -> &'static str {
    if protocol == 5 {
        "GetSchema"
    } else {
        "GetProviderSchema"
    }
}
