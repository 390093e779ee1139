//! A schema that leaves blank the types which a configuration does not name.
//!
//! A cloud's provider has thousands, and decoding them is most of Terraform's own time in a plan. The blanks keep their
//! names and versions, so Terraform gets as far as asking the provider about one that only the state holds. That tells the
//! broker to give the command up.

use std::collections::HashSet;

use crate::{
    grpc::Reply,
    protobuf::{fields, put_nested, put_varint, raw_fields},
};

// Field numbers, the same in protocols 5 and 6.
const RESOURCES: u64 = 2;
const DATA_SOURCES: u64 = 3;
const KEY: u64 = 1;
const VALUE: u64 = 2;
const SCHEMA_VERSION: u64 = 1;
const SCHEMA_BLOCK: u64 = 2;
const TYPE_NAME: u64 = 1;

pub struct Abridged {
    pub schema: Reply,
    blank: HashSet<Vec<u8>>,
}

impl Abridged {
    /// `None` for a schema that cannot be taken apart.
    pub fn new(whole: &Reply, words: &HashSet<&[u8]>) -> Option<Self> {
        let (mut message, mut blank) = (Vec::new(), HashSet::new());
        for field in raw_fields(whole.message()?)? {
            let entry = match field.number {
                RESOURCES | DATA_SOURCES => fields(field.value)?,
                _ => Vec::new(),
            };
            match entry[..] {
                [(KEY, name), (VALUE, schema)] if !words.contains(name) => {
                    put_nested(&mut message, field.number, &blank_entry(name, schema)?);
                    blank.insert(name.to_vec());
                }
                _ => message.extend_from_slice(field.encoded),
            }
        }
        Some(Self {
            schema: whole.with_message(&message)?,
            blank,
        })
    }

    /// Each call about a resource begins with its type.
    pub fn lacks_type_of(&self, request: &[u8]) -> bool {
        let fields = fields(request).unwrap_or_default();
        fields
            .iter()
            .any(|(number, name)| *number == TYPE_NAME && self.blank.contains(*name))
    }
}

fn blank_entry(name: &[u8], schema: &[u8]) -> Option<Vec<u8>> {
    let mut blank = Vec::new();
    if let Some((_, version)) = fields(schema)?
        .iter()
        .find(|(number, _)| *number == SCHEMA_VERSION)
    {
        put_varint(&mut blank, SCHEMA_VERSION << 3);
        blank.extend_from_slice(version);
    }
    put_nested(&mut blank, SCHEMA_BLOCK, &[]);
    let mut entry = Vec::new();
    put_nested(&mut entry, KEY, name);
    put_nested(&mut entry, VALUE, &blank);
    Some(entry)
}
