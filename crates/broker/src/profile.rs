//! What a provider says about itself, which is the same for every process of it.

use std::io;

use crate::{
    grpc::{self, Reply},
    process::Process,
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

/// The number and the raw value of each field of a protobuf message that holds only integers and nested data.
fn fields(mut message: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let tag = decode(take_varint(&mut message)?);
        let first = take_varint(&mut message)?;
        let value = match tag & 7 {
            0 => first,
            2 => message.split_off(..usize::try_from(decode(first)).ok()?)?,
            _ => return None,
        };
        fields.push((tag >> 3, value));
    }
    Some(fields)
}

fn take_varint<'a>(message: &mut &'a [u8]) -> Option<&'a [u8]> {
    let last = message.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    message.split_off(..=last)
}

fn decode(varint: &[u8]) -> u64 {
    varint
        .iter()
        .rev()
        .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

#[cfg(test)]
mod tests {
    use super::fields;

    #[test]
    fn fields_are_split_and_a_cut_message_is_refused() {
        let message = [[0x10, 0x01, 0x32, 0x80, 0x01].as_slice(), &[7; 128]].concat();
        assert_eq!(
            fields(&message),
            Some(vec![(2, [1].as_slice()), (6, &[7; 128])])
        );
        assert!((3..message.len()).all(|length| fields(&message[..length]).is_none()));
    }

    #[test]
    fn no_field_reaches_past_its_message() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let message: Vec<u8> = (0..rng.usize(..24))
                .map(|_| rng.choice([0, 1, 2, 8, 10, 0x80, 0xff]).unwrap())
                .collect();
            let used: usize = fields(&message)
                .into_iter()
                .flatten()
                .map(|(_, value)| value.len() + 1)
                .sum();
            assert!(used <= message.len());
        }
    }
}
